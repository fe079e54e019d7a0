/*
 * A link is a run together with the block that led to it. It holds all that the code alone says of
 * that step, so the stack's rules are asked once for a whole pass, and not once for each context of
 * each thread. A profile counts links by context, which gives the count of every block and branch.
 *
 * Any thread may call. A link never changes, and lives until links_forget() or its table's end.
 */
#pragma once

#include "daemon/base/hot_loop.h"
#include "daemon/replay/graph/labels.h"
#include "daemon/replay/stack/branches.h"

enum {
    LINK_NUMBER_BITS = 28,
    NO_LINK = 0,
};

/* In a link's words: the run is in another mapping than the exit. */
#define LINK_CHANGES_CODE ((flow_word)1 << FLOW_SPARE_SHIFT)

/* A flow_code, with the number of the label that stands for its dso and privilege. */
struct linked_code {
    struct flow_code code;
    uint32_t file;
};

struct link_key {
    /* The run's word, with the exit of the word before it. Either part is 0 if there is none. */
    flow_word words;
    uint32_t from_file;
    /* With no run, this is the label whose site the branch led to, or 0 where the trace ends. */
    uint32_t to_file;
};

/* Two fill a cache line. */
struct link {
    struct link_key key;
    /* Of the context that it would enter. If it can enter none, only the function is set. */
    struct label_summary label;
    uint32_t return_offset; /* of a call, or of where a return leads; a tag needs no more bits */
    uint32_t number : LINK_NUMBER_BITS;
    uint32_t ignored_bits : 2; /* of that address: see struct arch */
    uint32_t effect : 2;       /* an enum effect; EFFECT_DEPENDS if it lacks an exit or a run */
};

struct links {
    struct labels labels;
    struct shared_set set;
    struct numbering numbers;
    struct mutex lock; /* for adding */
    struct arena memory;
};

/* Its memory is charged to the budget as profile bytes. */
struct links *links_new(struct budget *budget);
void links_free(struct links *links);

static inline flow_word link_words(flow_word before, flow_word word)
{
    return (before & FLOW_EXIT_BITS) | (word & ~FLOW_EXIT_BITS);
}

static inline bool link_has_exit(const struct link *link)
{
    return link->key.words & FLOW_EXIT_BITS;
}

static inline bool link_has_run(const struct link *link)
{
    return flow_word_instructions(link->key.words) > 0;
}

static inline uint64_t links_hash(const void *item)
{
    const struct link_key *key = item;
    /* A run names its file. Without one, only `to_file` tells the targets of a branch apart. */
    return shared_set_mix(flow_word_instructions(key->words) > 0 ? 0 : key->to_file,
                          key->words & ~LINK_CHANGES_CODE);
}

static inline bool links_match(const void *item, const void *wanted)
{
    const struct link_key *a = item;
    const struct link_key *b = wanted;
    /* The compiler would store the wanted files one by one, and stall to load them as a pair. */
    return a->words == b->words && OPAQUE(a->from_file) == b->from_file && a->to_file == b->to_file;
}

/*
 * Each starts to load memory that links_between() will need for these words. The second needs what
 * the first has loaded.
 */
static inline void links_prefetch_slot(const struct links *links, flow_word words)
{
    __builtin_prefetch(
        shared_set_slot(&links->set, links_hash(&(struct link_key){.words = words})));
}

static inline void links_prefetch_link(const struct links *links, flow_word words)
{
    __builtin_prefetch(atomic_load_explicit(
        shared_set_slot(&links->set, links_hash(&(struct link_key){.words = words})),
        memory_order_relaxed));
}

/* The slow path of links_between(). */
const struct link *links_add(struct links *links, const struct link_key *key,
                             const struct linked_code *from, const struct linked_code *to);

/*
 * Finds or adds the link for the words, whose code must be the same pointer if it is equal. `from`
 * is NULL if the words have no exit. Otherwise the result is NULL if the budget is spent.
 */
static inline const struct link *links_between(struct links *links, flow_word words,
                                               const struct linked_code *from,
                                               const struct linked_code *to)
{
    struct link_key key = {words | (from != to ? LINK_CHANGES_CODE : 0), 0, to->file};
    key.from_file = from ? from->file : 0;
    return shared_set_find(&links->set, links_hash(&key), links_match, &key)
               ?: links_add(links, &key, from, to);
}

/* The same, for a branch to a place where no run begins, or to NULL where the trace ends. */
const struct link *links_to_place(struct links *links, flow_word before,
                                  const struct linked_code *from, const struct place *target);

static inline const struct link *links_get(const struct links *links, uint32_t number)
{
    return numbering_get(&links->numbers, number);
}

/*
 * Drops all that names a run of the set's dsos, and numbers the other links afresh. A link between
 * such a dso and another keeps the other's half. Returns each old number's new one or NO_LINK, for
 * the caller to free. No other thread may be using the table, and no pointer to a link stays valid.
 */
uint32_t *links_forget(struct links *links, GHashTable *dsos);

/* One more than the highest number so far. */
uint32_t links_end(struct links *links);

/* How many bytes they and their labels hold. */
size_t links_size(struct links *links);
