/*
 * One entry of a store's log. The store and its readers share items by counting references, and
 * what an item holds goes with the last of them. Any thread may call. An item must not outlive
 * its machine.
 */
#pragma once

#include "daemon/flow/stack_sample.h"
#include "daemon/store/chunk.h"

struct store_item {
    enum {
        STORE_CHUNK,
        STORE_STACK_SAMPLE,
        /* No reader needs this thread's past any more. The machine frees it with the item. */
        STORE_FORGOTTEN_THREAD,
    } type;
    union {
        struct chunk *chunk;
        struct stack_sample *sample;
        const struct thread *thread;
    };
    struct machine *machine;
    atomic_uint references;
    atomic_bool is_queued; /* see store_item_set_queued() */
};

/* Takes the chunk, and charges its bytes to the machine's budget. */
struct store_item *store_item_of_chunk(struct machine *machine, struct chunk *chunk);

/* Takes the sample. The caller has taken store_item_sample_size() from the budget. */
struct store_item *store_item_of_sample(struct machine *machine, struct stack_sample *sample);
size_t store_item_sample_size(const struct stack_sample *sample);

/* For a thread that machine_take_forgotten() gave. */
struct store_item *store_item_of_exit(struct machine *machine, const struct thread *thread);

/* Says whether a chunk counts as queued bytes. It does, except while history accounts for it. */
void store_item_set_queued(struct store_item *item, bool is_queued);

struct store_item *store_item_retain(struct store_item *item);

/* It takes void *, so that it can be a container's free function. */
void store_item_release(void *pointer);
