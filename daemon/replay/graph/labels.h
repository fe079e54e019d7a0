/*
 * A label is what a calling context adds to its parent's path: a function, and how it was entered.
 * All threads of a pass share their labels, so a context needs only a label's number, and the
 * contexts of different threads can be compared by number.
 *
 * Any thread may call. A label's key never changes, and lives as long as its table.
 */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/base/numbering.h"
#include "daemon/base/shared_set.h"
#include "daemon/flow/flow.h"
#include "daemon/image/functions.h"

#define NO_OFFSET UINT64_MAX

enum {
    LABEL_NUMBER_BITS = 29 /* so many labels would take over 60 GB */
};

/* How a function was entered. */
enum entry_kind {
    ENTRY_UNSEEN, /* the trace does not show how */
    ENTRY_CALL,
    ENTRY_JUMP,   /* to the function's start */
    ENTRY_MIDDLE, /* a jump into its middle, or falling into it */
    ENTRY_RETURN, /* a return that matched no call */
    ENTRY_FIRST,  /* it has no caller: its thread or goroutine began with it */
    ENTRY_MERGED, /* it is no function, and stands for callers that were dropped to save memory */
};

struct label_key {
    const struct dso *dso;           /* NULL if nothing was mapped */
    const struct function *function; /* NULL if its bounds are not known */
    uint64_t site; /* of the call, as an offset in the parent's dso; or NO_OFFSET */
    uint8_t entry; /* an enum entry_kind */
    uint8_t mode;
    bool privileged;
};

struct label {
    struct label_key key;
    uint32_t number;
    /* The number of a label that stands for the function, wherever and however it was entered. */
    uint32_t function;
    const struct label *without_site;
    _Atomic uint64_t entry_verdict; /* the sampler's cache of whether entries are watched */
};

/* All that a tree needs of a label. A link has a copy, since reading the label is a cache miss. */
struct label_summary {
    uint32_t number : LABEL_NUMBER_BITS;
    uint32_t entry : 32 - LABEL_NUMBER_BITS;
    uint32_t function;
};

static inline struct label_summary label_summarize(const struct label *label)
{
    return (struct label_summary){label->number & ((1 << LABEL_NUMBER_BITS) - 1),
                                  label->key.entry & 7U, label->function};
}

struct labels {
    struct shared_set set;
    struct numbering numbers;
    struct mutex lock; /* for adding */
    struct arena memory;
    struct budget *budget;
};

/* Its memory is charged to the budget as profile bytes. */
void labels_init(struct labels *labels, struct budget *budget);
void labels_clear(struct labels *labels);

/* NULL if there is no such label yet. */
const struct label *labels_find(const struct labels *labels, const struct label_key *key);

/* Finds or adds the label. */
const struct label *labels_intern(struct labels *labels, const struct label_key *key);

/* The same, for the function that the place is in. */
const struct label *labels_of_place(struct labels *labels, const struct place *place, uint64_t site,
                                    enum entry_kind entry);

/* The label of a [merged] context. */
const struct label *labels_merged(struct labels *labels);

static inline const struct label *labels_get(const struct labels *labels, uint32_t number)
{
    return numbering_get(&labels->numbers, number);
}

/* One more than the highest number so far. */
uint32_t labels_end(struct labels *labels);

/* How many bytes they hold. */
size_t labels_size(struct labels *labels);
