/*
 * A hash set that only grows, and that any thread may search without a lock. One thread at a time
 * may add, which its owner sees to. It does not own its items, which must not change their keys.
 *
 * GLib has no such table, and all workers search these at once while they meet new code.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What an item costs in slots, on average, including those that have been outgrown. */
#define SHARED_SET_BYTES_PER_ITEM 64

struct shared_slots {
    struct shared_slots *outgrown; /* the previous slots, which a reader may still be using */
    size_t mask;
    _Atomic(void *) items[];
};

struct shared_set {
    _Atomic(struct shared_slots *) slots;
    size_t count;
    uint64_t (*hash_of)(const void *item);
};

void shared_set_init(struct shared_set *set, uint64_t (*hash_of)(const void *item));

/* Calls `visit` with each item, unless it is NULL. No other thread may be using the set. */
void shared_set_clear(struct shared_set *set, void (*visit)(const void *item));

/* No equal item may be in the set. */
void shared_set_add(struct shared_set *set, void *item);

/* Adds a number to a hash, which may start as any number. */
static inline uint64_t shared_set_mix(uint64_t hash, uint64_t number)
{
    return ((hash << 23 | hash >> 41) ^ number) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline size_t shared_set_first_slot(uint64_t hash)
{
    return (size_t)(hash >> 34);
}

/*
 * Makes a search begin at `place`, and only go on by the hash. Items that are wanted at about the
 * same time then share cache lines and pages. Few items should have the same place.
 */
static inline uint64_t shared_set_near(uint64_t place, uint64_t hash)
{
    return place << 34 | hash >> 30;
}

/* How far a search moves from a slot that has another item. */
static inline size_t shared_set_stride(uint64_t hash)
{
    return (size_t)(hash >> 12 | 1);
}

/* Where a search for the hash begins. */
static inline _Atomic(void *) *shared_set_slot(const struct shared_set *set, uint64_t hash)
{
    struct shared_slots *slots = atomic_load_explicit(&set->slots, memory_order_acquire);
    return &slots->items[shared_set_first_slot(hash) & slots->mask];
}

/* The item that matches the key, or NULL. It is inline, so that `matches` is too. */
static inline __attribute__((always_inline)) void *
shared_set_find(const struct shared_set *set, uint64_t hash,
                bool (*matches)(const void *item, const void *key), const void *key)
{
    struct shared_slots *slots = atomic_load_explicit(&set->slots, memory_order_acquire);
    for (size_t slot = shared_set_first_slot(hash);; slot += shared_set_stride(hash)) {
        void *item = atomic_load_explicit(&slots->items[slot & slots->mask], memory_order_acquire);
        if (!item || matches(item, key))
            return item;
    }
}
