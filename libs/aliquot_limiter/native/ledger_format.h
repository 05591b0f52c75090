/* The ledger's bytes: a header, the cards, then for each slot one account a card. See ledger_format.py.
 *
 * A process owns slot N while it holds a POSIX record lock on byte N. Fields marked "node" are the enforcer's.
 */
#pragma once

#include <stdint.h>

#define LEDGER_MAGIC "ALIQLEDG"
#define LEDGER_VERSION 1
#define LEDGER_SLOTS 1024

#define RATE_ONE 1000000
#define RATE_FREE 0
#define RATE_MEASURED UINT32_MAX

/* The longest that the driver lets a process work while another waits. */
#define TURN_NS 2000000LL

/* A card's calendar has a bit for each recent moment at which the container had work on it. Above a word's bits are
 * the low bits of its number, counted from the clock's start. */
#define CALENDAR_WORDS 5
#define CALENDAR_MOMENTS_A_WORD 48
#define CALENDAR_STEP_NS (1LL << 22)

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t cards;
    uint32_t slots;
    uint32_t slots_used; /* no later slot has ever been taken */
    uint32_t cursor;     /* where the next process looks for an abandoned slot */
    uint32_t launched;   /* set by any launch, cleared by the node */
    uint32_t paced;      /* node: some card's rate is not RATE_FREE */
    uint32_t padding;
    int64_t renewed_at_ns; /* node: CLOCK_MONOTONIC when it last wrote the rates */
    uint32_t limits_edition; /* node: odd while it rewrites the limits file, and higher after each time */
    uint32_t asked;          /* rises when a process asks for a larger cap */
    uint32_t answered;       /* node: `asked`, as of its latest answer */
    uint32_t spare;
} LedgerHeader;

typedef struct {
    uint64_t peak_bytes;
    uint64_t refusals;
    uint64_t refused_bytes;
    uint64_t used_at_refusal_bytes;
    uint64_t spent_ns;      /* time with work on the card, by CUDA's events */
    uint64_t wanted_ns;     /* time with work queued or a launch held back */
    int64_t ready_at_ns;    /* launches wait until then */
    uint64_t context_bytes; /* node: what a context was measured to cost; 0 until then */
    uint32_t rate;          /* node: the millionths of each second that may be spent */
    /* The first release leaves the rest 0. */
    uint32_t longest_wait_ns; /* node: how much of a wait for the card the neighbours' turns can explain */
    uint64_t overlap_ns;      /* the part of spent_ns that counts the same time again */
    uint64_t forgone_ns;      /* spent_ns, weighted by the part of its turns that the process left unused */
    uint64_t calendar[CALENDAR_WORDS];
} LedgerCard;

typedef struct {
    uint64_t used_bytes; /* includes the next three */
    uint64_t context_bytes;
    uint64_t estimated_bytes;
    uint64_t managed_bytes;
    uint32_t epoch;      /* rises when the slot changes hands or a context is destroyed */
    uint32_t changes;    /* rises with every change */
    uint64_t correction; /* node or process: the epoch that it is for, and above that the signed MiB to add */
    uint32_t contexts;
    uint32_t wanted_mib; /* the cap that the process is waiting for */
    int32_t owner;       /* in a slot's first account: its process ID in the container; 0 from the first release */
    char spare[4];
} LedgerAccount;

_Static_assert(sizeof(LedgerHeader) == 64 && sizeof(LedgerCard) == 128 && sizeof(LedgerAccount) == 64, "layout");

/* Other processes change the ledger at any moment. */
#define PEEK(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)
#define POKE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELAXED)
#define BUMP(field, amount) __atomic_fetch_add(&(field), amount, __ATOMIC_RELAXED)
