#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process.h"

#define SLOTS_PROBED 8

LedgerHeader *ledger;
static int descriptor = -1;
static struct stat identity;

static void complain(const char *fault) {
    static bool said;
    if (!said) say("no GPU can be used, because the ledger %s is unusable: %s", limits.ledger_path, fault);
    said = true;
}

/* glibc has had a symbol for fstat only since 2.33. */
static bool describe(int file, struct stat *status) { return syscall(SYS_fstat, file, status) == 0; }

static int open_file(void) {
    int file = open(limits.ledger_path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (file < 0 || file > STDERR_FILENO) return file;
    /* In a program that has closed its standard streams, output would land in the ledger. */
    int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(file);
    return moved;
}

static const char *map_file(void) {
    size_t size = sizeof(LedgerHeader) +
                  (size_t)limits.card_count * (sizeof(LedgerCard) + LEDGER_SLOTS * sizeof(LedgerAccount));
    LedgerHeader header;
    if (descriptor < 0 || !describe(descriptor, &identity)) return strerror(errno);
    if (pread(descriptor, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, LEDGER_MAGIC, sizeof header.magic) != 0)
        return "it does not begin as a ledger does";
    if (header.version != LEDGER_VERSION) return "its format version is not one that this limiter reads";
    if (header.cards != (uint32_t)limits.card_count || header.slots != LEDGER_SLOTS ||
        (size_t)identity.st_size < size)
        return "its size does not match the limits";
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED) return strerror(errno);
    __atomic_store_n(&ledger, mapping, __ATOMIC_RELEASE);
    return NULL;
}

bool ledger_open(void) {
    if (ledger) return true;
    descriptor = open_file();
    const char *fault = map_file();
    if (!fault) return true;
    complain(fault);
    if (descriptor >= 0) close(descriptor);
    return false;
}

static bool descriptor_is_ledger(void) {
    struct stat status;
    return describe(descriptor, &status) && status.st_dev == identity.st_dev && status.st_ino == identity.st_ino;
}

/* A program may close descriptors that are not its own, and a lock on whatever took the number proves nothing. */
static bool regain_descriptor(void) {
    if (descriptor_is_ledger()) return true;
    descriptor = open_file();
    if (descriptor_is_ledger()) return true;
    if (descriptor >= 0) close(descriptor);
    descriptor = -1;
    return false;
}

static bool set_lock(int slot, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    return fcntl(descriptor, F_SETLK, &lock) == 0;
}

static bool holds_anything(int slot) {
    for (int card = 0; card < limits.card_count; card++) {
        const LedgerAccount *account = ledger_account(slot, card);
        uint64_t correction = PEEK(account->correction);
        if (PEEK(account->used_bytes) || ((uint32_t)correction == PEEK(account->epoch) && correction >> 32))
            return true;
    }
    return false;
}

/* A process that ends loses its lock before the driver has taken its memory back. */
static bool is_vacated(int slot) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
    if (fcntl(descriptor, F_GETLK, &lock) != 0) return false;
    pid_t owner = PEEK(ledger_account(slot, 0)->owner);
    if (lock.l_type == F_UNLCK && (owner == getpid() || !process_is_ending(owner))) return true;
    errno = EAGAIN;
    return false;
}

static bool seize(int slot) {
    if ((holds_anything(slot) && !is_vacated(slot)) || !set_lock(slot, F_WRLCK)) return false;
    for (int card = 0; card < limits.card_count; card++) {
        LedgerAccount *account = ledger_account(slot, card);
        BUMP(account->epoch, 1);
        POKE(account->used_bytes, 0);
        POKE(account->context_bytes, 0);
        POKE(account->estimated_bytes, 0);
        POKE(account->managed_bytes, 0);
        POKE(account->contexts, 0);
        POKE(account->wanted_mib, 0);
    }
    return true;
}

/* Reuse keeps the slots few, and so the sums short. Probing only some keeps a crowd's start quick. */
static int find_slot(void) {
    int used = ledger_slots_used();
    for (int probe = 0; probe < used && probe < SLOTS_PROBED; probe++) {
        int slot = (int)(BUMP(ledger->cursor, 1) % (uint32_t)used);
        if (seize(slot)) return slot;
    }
    for (uint32_t next = PEEK(ledger->slots_used); next < LEDGER_SLOTS; next = PEEK(ledger->slots_used)) {
        if (!__sync_bool_compare_and_swap(&ledger->slots_used, next, next + 1)) continue;
        if (seize((int)next)) return (int)next;
    }
    for (int slot = 0; slot < LEDGER_SLOTS; slot++) {
        if (seize(slot)) return slot;
    }
    return NO_SLOT;
}

int ledger_take_slot(void) {
    if (!ledger_open()) return NO_SLOT;
    if (!regain_descriptor()) {
        complain("it can no longer be opened");
        return NO_SLOT;
    }
    int slot = find_slot();
    if (slot == NO_SLOT)
        complain(errno == EAGAIN || errno == EACCES ? "all of its 1,024 slots are taken" : strerror(errno));
    else
        POKE(ledger_account(slot, 0)->owner, getpid());
    return slot;
}

void ledger_reap(int own_slot) {
    if (!regain_descriptor()) return;
    if (own_slot != NO_SLOT) set_lock(own_slot, F_WRLCK); /* in case the program has closed the ledger */
    for (int slot = 0, used = ledger_slots_used(); slot < used; slot++) {
        if (slot != own_slot && holds_anything(slot) && seize(slot)) set_lock(slot, F_UNLCK);
    }
}
