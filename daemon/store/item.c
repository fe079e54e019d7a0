#include "daemon/store/item.h"

static struct store_item *item_new(struct store_item item)
{
    item.references = 1;
    return g_memdup2(&item, sizeof item);
}

struct store_item *store_item_of_chunk(struct machine *machine, struct chunk *chunk)
{
    budget_charge(machine_budget(machine), RESOURCE_QUEUED_BYTES, chunk->size);
    return item_new(
        (struct store_item){STORE_CHUNK, .chunk = chunk, .machine = machine, .is_queued = true});
}

size_t store_item_sample_size(const struct stack_sample *sample)
{
    return sizeof *sample + (sample->stack ? g_bytes_get_size(sample->stack) : 0) +
           (sample->callchain ? sample->callchain->len * sizeof(uint64_t) : 0);
}

struct store_item *store_item_of_sample(struct machine *machine, struct stack_sample *sample)
{
    return item_new((struct store_item){STORE_STACK_SAMPLE, .sample = sample, .machine = machine});
}

struct store_item *store_item_of_exit(struct machine *machine, const struct thread *thread)
{
    return item_new(
        (struct store_item){STORE_FORGOTTEN_THREAD, .thread = thread, .machine = machine});
}

void store_item_set_queued(struct store_item *item, bool is_queued)
{
    if (atomic_exchange(&item->is_queued, is_queued) != is_queued)
        (is_queued ? budget_charge : budget_give)(machine_budget(item->machine),
                                                  RESOURCE_QUEUED_BYTES, item->chunk->size);
}

struct store_item *store_item_retain(struct store_item *item)
{
    item->references++;
    return item;
}

void store_item_release(void *pointer)
{
    struct store_item *item = pointer;
    if (--item->references > 0)
        return;
    struct budget *budget = machine_budget(item->machine);
    switch (item->type) {
    case STORE_CHUNK:
        store_item_set_queued(item, false);
        chunk_free(item->chunk);
        break;
    case STORE_STACK_SAMPLE:
        budget_give(budget, RESOURCE_QUEUED_BYTES, store_item_sample_size(item->sample));
        stack_sample_free(item->sample);
        break;
    case STORE_FORGOTTEN_THREAD:
        machine_free_thread(item->machine, item->thread);
        break;
    }
    g_free(item);
}
