#include "daemon/replay/pending_samples.h"

enum {
    MAX_PENDING = 64
};

void pending_samples_clear(struct pending_samples *samples)
{
    pending_samples_drop_through(samples, POSITION_NEVER);
}

void pending_samples_add(struct pending_samples *samples, struct unwound *sample)
{
    g_queue_push_tail(&samples->queue, sample);
    if (samples->queue.length > MAX_PENDING)
        unwound_release(g_queue_pop_head(&samples->queue));
}

void pending_samples_drop_through(struct pending_samples *samples, int64_t position)
{
    const struct unwound *next = NULL;
    while ((next = g_queue_peek_head(&samples->queue)) && next->position <= position)
        unwound_release(g_queue_pop_head(&samples->queue));
    samples->is_near &= next != NULL;
}

void pending_samples_set_time(struct pending_samples *samples, struct clock_span span)
{
    samples->is_near =
        samples->queue.head && clock_span_is_near(span, pending_samples_next_time(samples));
}

bool pending_samples_complete(const struct pending_samples *samples, struct thread_state *state,
                              const struct place *place, uint64_t size)
{
    int64_t soon = thread_state_time(state) + state->clock.time_span.span / 4 + 1;
    for (const GList *link = samples->queue.head; link && !place->privileged; link = link->next) {
        const struct unwound *sample = link->data;
        const struct place *sampled = &g_array_index(sample->frames, struct unwound_frame, 0).place;
        if (sample->position <= soon && sampled->ip - place->ip < size &&
            stack_complete_from_sample(&state->stack, sample))
            return true;
    }
    return false;
}
