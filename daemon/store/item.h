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
        /* No more trace of this thread will come. The machine frees the thread with the item. */
        STORE_EXITED_THREAD,
    } type;
    union {
        struct chunk *chunk;
        struct stack_sample *sample;
        const struct thread *thread;
    };
    struct machine *machine;
    atomic_uint references;
};

/* Takes the chunk, and charges its bytes to the machine's budget. */
struct store_item *store_item_of_chunk(struct machine *machine, struct chunk *chunk);

/* Takes the sample. The caller has taken store_item_sample_size() from the budget. */
struct store_item *store_item_of_sample(struct machine *machine, struct stack_sample *sample);
size_t store_item_sample_size(const struct stack_sample *sample);

/* For a thread that machine_take_exited() gave. */
struct store_item *store_item_of_exit(struct machine *machine, const struct thread *thread);

struct store_item *store_item_retain(struct store_item *item);

/* It takes void *, so that it can be a container's free function. */
void store_item_release(void *pointer);
