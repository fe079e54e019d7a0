#include "daemon/base/shared_set.h"

#include <glib.h>

enum {
    FIRST_SLOTS = 32
};

static struct shared_slots *slots_new(size_t count, struct shared_slots *outgrown)
{
    struct shared_slots *slots = g_malloc0(sizeof *slots + count * sizeof slots->items[0]);
    slots->outgrown = outgrown;
    slots->mask = count - 1;
    return slots;
}

static void *item_at(struct shared_slots *slots, size_t slot)
{
    return atomic_load_explicit(&slots->items[slot & slots->mask], memory_order_relaxed);
}

void shared_set_init(struct shared_set *set, uint64_t (*hash_of)(const void *item))
{
    set->slots = slots_new(FIRST_SLOTS, NULL);
    set->count = 0;
    set->hash_of = hash_of;
}

void shared_set_clear(struct shared_set *set, void (*visit)(const void *item))
{
    struct shared_slots *slots = set->slots;
    for (size_t slot = 0; visit && slot <= slots->mask; slot++) {
        if (item_at(slots, slot))
            visit(item_at(slots, slot));
    }
    while (slots) {
        struct shared_slots *outgrown = slots->outgrown;
        g_free(slots);
        slots = outgrown;
    }
}

static void insert(struct shared_slots *slots, void *item, uint64_t hash)
{
    size_t slot = shared_set_first_slot(hash);
    while (item_at(slots, slot))
        slot += shared_set_stride(hash);
    atomic_store_explicit(&slots->items[slot & slots->mask], item, memory_order_release);
}

void shared_set_add(struct shared_set *set, void *item)
{
    struct shared_slots *slots = set->slots;
    /* Each slot that a search passes costs a cache miss, so most stay empty. */
    if (++set->count > slots->mask / 8 * 3) {
        struct shared_slots *old = slots;
        slots = slots_new(2 * (old->mask + 1), old);
        for (size_t slot = 0; slot <= old->mask; slot++) {
            __builtin_prefetch(item_at(old, slot + 32));
            if (item_at(old, slot))
                insert(slots, item_at(old, slot), set->hash_of(item_at(old, slot)));
        }
        atomic_store_explicit(&set->slots, slots, memory_order_release);
    }
    insert(slots, item, set->hash_of(item));
}
