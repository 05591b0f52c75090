/* What the limiter needs of the process that it lives in: locks, a clock, and a fresh start after fork. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdbool.h>
#include <stdint.h>

#define MILLISECOND 1000000LL
#define SECOND (1000 * MILLISECOND)

/* All are private to the process. A thread that holds one may take only those listed after it. */
typedef enum {
    LOCK_UNSEEN,
    LOCK_ENVIRONMENT,
    LOCK_SESSION,
    LOCK_CONTEXTS,
    LOCK_LANES,
    LOCK_CONTEXT_LIMITS,
    LOCK_VIRTUAL,
    LOCK_GRAPHS,
    LOCK_CACHES,
    LOCK_ALLOCATIONS,
    LOCK_GROWTH,
    LOCK_LEDGER,
    LOCK_LIMITS,
    LOCK_COUNT
} LockName;

/* Our own, since pthread_mutex_trylock is not in libc before glibc 2.34. */
typedef enum { LOCK_FREE, LOCK_HELD, LOCK_AWAITED } Lock;

extern __attribute__((visibility("hidden"))) Lock locks[LOCK_COUNT];

Lock *lock_await(LockName name);
void lock_wake(Lock *lock);

static inline Lock *lock_try(LockName name) {
    return __sync_bool_compare_and_swap(&locks[name], LOCK_FREE, LOCK_HELD) ? &locks[name] : NULL;
}

static inline Lock *lock_take(LockName name) { return lock_try(name) ? &locks[name] : lock_await(name); }

static inline void lock_drop(Lock **held) {
    if (*held && __atomic_exchange_n(*held, LOCK_FREE, __ATOMIC_RELEASE) == LOCK_AWAITED) lock_wake(*held);
}

/* Holds a lock until the end of the enclosing block. */
#define HOLD(name) __attribute__((cleanup(lock_drop), unused)) Lock *held_##name = lock_take(name)

/* For work that can be left to a later call. The holder may be blocked in the driver, waiting for this very thread:
 * for its kernel on another card, or for a profiler's callback to return. */
#define HOLD_OR_RETURN(name)                                                \
    __attribute__((cleanup(lock_drop))) Lock *held_##name = lock_try(name); \
    if (!held_##name) return

/* Puts a variable among those that are zeroed in a forked child, which owns nothing of its parent's on a card. */
#define FORGOTTEN_AT_FORK __attribute__((section("forgotten_at_fork")))

void watch_for_forks(void);

/* Whether another process has begun to exit and has not finished. False if that cannot be told. */
bool process_is_ending(int pid);

int64_t now_ns(void);
void sleep_ns(int64_t duration);

/* The processor's own counter, which is much quicker to read than the clock. */
static inline uint64_t ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#endif
}

/* The counter's speed is learnt by comparing it with the clock, from ticks_start on. */
void ticks_start(void);
double ticks_a_nanosecond(void);

static inline int64_t within(int64_t value, int64_t least, int64_t most) {
    return value < least ? least : value > most ? most : value;
}

/* Varies waits. It leaves the program's own generator alone. */
uint32_t jitter(uint32_t below);

/* One line on standard error. Only for what stops the program from using a GPU at all. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
