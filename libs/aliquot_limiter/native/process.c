#include "process.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Zero is free, so a child inherits no lock from a thread that it does not have. */
FORGOTTEN_AT_FORK Lock locks[LOCK_COUNT];

Lock *lock_await(LockName name) {
    while (__atomic_exchange_n(&locks[name], LOCK_AWAITED, __ATOMIC_ACQUIRE) != LOCK_FREE)
        syscall(SYS_futex, &locks[name], FUTEX_WAIT_PRIVATE, LOCK_AWAITED, NULL);
    return &locks[name];
}

void lock_wake(Lock *lock) { syscall(SYS_futex, lock, FUTEX_WAKE_PRIVATE, 1); }

extern __attribute__((visibility("hidden"))) char __start_forgotten_at_fork[], __stop_forgotten_at_fork[];

/* The heap behind these variables may be half changed by another thread, so it is left, not freed. */
static void forget(void) {
    memset(__start_forgotten_at_fork, 0, (uintptr_t)__stop_forgotten_at_fork - (uintptr_t)__start_forgotten_at_fork);
}

void watch_for_forks(void) {
    static bool watching;
    if (!__atomic_exchange_n(&watching, true, __ATOMIC_ACQ_REL)) pthread_atfork(NULL, NULL, forget);
}

enum { STAT_STATE = 3, STAT_FLAGS = 9, STAT_THREADS = 20, FLAG_EXITING = 4 }; /* see proc_pid_stat(5) */

bool process_is_ending(int pid) {
    char path[32], text[512] = {0};
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    const char *at = read(file, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(file);
    if (!at) return false;
    uint64_t fields[STAT_THREADS + 1] = {0};
    bool zombie = at[2] == 'Z';
    for (int field = STAT_STATE - 1; *++at;) {
        if (*at != ' ')
            fields[field] = 10 * fields[field] + (uint64_t)(*at - '0');
        else if (++field > STAT_THREADS)
            break;
    }
    /* The first thread is a zombie while the last one is still closing the files. */
    return fields[STAT_FLAGS] & FLAG_EXITING && (!zombie || fields[STAT_THREADS] > 1);
}

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

static uint64_t first_tick;
static int64_t first_tick_at;

void ticks_start(void) {
    first_tick_at = now_ns();
    first_tick = ticks();
}

double ticks_a_nanosecond(void) { return (double)(ticks() - first_tick + 1) / (double)(now_ns() - first_tick_at + 1); }

void sleep_ns(int64_t duration) {
    nanosleep(&(struct timespec){.tv_sec = duration / SECOND, .tv_nsec = duration % SECOND}, NULL);
}

uint32_t jitter(uint32_t below) { return (uint32_t)(((uint64_t)now_ns() * 0x9E3779B97F4A7C15ULL) >> 32) % below; }

void say(const char *format, ...) {
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(2, "aliquot: %s.\n", line);
}
