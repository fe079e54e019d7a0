#include "daemon/pass/queues/unwinder.h"

static int64_t position_of(const void *item)
{
    return ((const struct store_item *)item)->sample->position;
}

static int compare_positions(const void *left, const void *right, void *user_data G_GNUC_UNUSED)
{
    return (position_of(left) > position_of(right)) - (position_of(left) < position_of(right));
}

void unwinder_clear(struct unwinder *unwinder)
{
    g_queue_clear_full(&unwinder->waiting, store_item_release);
}

void unwinder_add(struct unwinder *unwinder, struct store_item *sample)
{
    const GList *last = unwinder->waiting.tail;
    unwinder->is_unsorted |= last && position_of(last->data) > position_of(sample);
    g_queue_push_tail(&unwinder->waiting, store_item_retain(sample));
}

void unwinder_sort(struct unwinder *unwinder)
{
    if (unwinder->is_unsorted)
        g_queue_sort(&unwinder->waiting, compare_positions, NULL);
    unwinder->is_unsorted = false;
}

void unwinder_list(const struct unwinder *unwinder, GPtrArray *items)
{
    for (const GList *link = unwinder->in_hand.head; link; link = link->next)
        g_ptr_array_add(items, store_item_retain(link->data));
    for (const GList *link = unwinder->waiting.head; link; link = link->next)
        g_ptr_array_add(items, store_item_retain(link->data));
}

static bool next_is_due(const struct unwinder *unwinder, int64_t sideband_watermark)
{
    const GList *next = unwinder->waiting.head;
    return next && position_of(next->data) <= sideband_watermark;
}

bool unwinder_is_behind(const struct unwinder *unwinder, int64_t sideband_watermark)
{
    return unwinder->in_hand.length > 0 || next_is_due(unwinder, sideband_watermark);
}

bool unwinder_has_job(const struct unwinder *unwinder, int64_t sideband_watermark)
{
    return unwinder->in_hand.length == 0 && next_is_due(unwinder, sideband_watermark);
}

int64_t unwinder_needed_from(const struct unwinder *unwinder)
{
    if (unwinder->in_hand.length > 0)
        return 0;
    return unwinder->waiting.head ? position_of(unwinder->waiting.head->data) : POSITION_NEVER;
}

void unwinder_begin_job(struct unwinder *unwinder, int64_t sideband_watermark,
                        struct unwind_job *job)
{
    job->count = 0;
    while (job->count < UNWIND_JOB_SAMPLES && next_is_due(unwinder, sideband_watermark))
        g_queue_push_tail(&unwinder->in_hand,
                          job->samples[job->count++] = g_queue_pop_head(&unwinder->waiting));
}

void unwind_job_run(struct unwind_job *job)
{
    for (size_t i = 0; i < job->count; i++) {
        job->results[i] = arch_of(job->samples[i]->sample->mode)
                              ->unwind(job->samples[i]->machine, job->samples[i]->sample);
    }
}

void unwinder_end_job(struct unwinder *unwinder)
{
    g_queue_clear_full(&unwinder->in_hand, store_item_release);
}
