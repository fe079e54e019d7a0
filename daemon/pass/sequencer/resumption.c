#include "daemon/pass/sequencer/resumption.h"

struct resuming_stream {
    bool is_pending;
    struct slice_mark next;
    struct overrun overrun;
};

static void save_stream(struct sequencer_state *state, const struct stream_queue *queue,
                        struct checkpoint *checkpoint)
{
    const struct queued_chunk *head = stream_queue_head(queue);
    struct stream_checkpoint saved = {
        .first_chunk = head ? head->chunk->first_number : queue->next_first_number,
        .next = head ? slice_mark_of(head, head->next_slice)
                     : (struct slice_mark){.chunk = queue->next_number},
        .progress = *progress_of_stream(&state->progress, queue->stream),
        .losses = losses_of_stream(state->losses, queue->stream),
    };
    const struct open_overrun *open = overruns_of_stream(&state->overruns, queue->stream->index);
    if (open) {
        saved.overrun = open->overrun;
        saved.first_chunk = open->first_chunk;
    }
    checkpoint_add_stream(checkpoint, &saved);
}

static struct thread_checkpoint *save_thread(struct sequencer_state *state,
                                             const struct thread *thread)
{
    struct thread_checkpoint *saved = thread_checkpoint_new(state->progress.machine, thread);
    saved->losses = *losses_of_thread(state->losses, thread);
    saved->forks = thread_forks_copy(forks_of_thread(state->forks, thread));
    saved->progress = progress_of_thread(&state->progress, thread);
    unwound_list_add_queue(&saved->samples, &saved->progress.samples);
    g_queue_init(&saved->progress.samples);
    saved->progress.has_changed = false;

    const struct open_overrun *open = overruns_of_thread(&state->overruns, thread);
    if (open) {
        saved->replay = g_atomic_rc_box_acquire(open->saved);
    } else if (saved->progress.has_steps) {
        saved->replay = saved_replay_new();
        step_output_post(&state->overruns.output, thread,
                         (struct step){STEP_SAVE, .saved = g_atomic_rc_box_acquire(saved->replay)});
    }
    return saved;
}

struct checkpoint *resumption_take_checkpoint(struct sequencer_state *state, GPtrArray *threads)
{
    struct progress *progress = &state->progress;
    struct checkpoint *checkpoint = checkpoint_new(progress->machine);
    checkpoint->losses = *losses_totals(state->losses);
    checkpoint->dealt_through = state->dealt_through;

    overruns_forget(&state->overruns, state->dealt_through, NULL);
    for (guint i = 0; i < stream_queues_count(progress->streams); i++)
        save_stream(state, stream_queues_at(progress->streams, i), checkpoint);

    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, progress->changed);
    for (void *thread = NULL; g_hash_table_iter_next(&iterator, &thread, NULL);) {
        g_ptr_array_add(threads, save_thread(state, thread));
        if (overruns_of_thread(&state->overruns, thread))
            continue; /* it must be saved again once that is over */
        progress_edit_thread(progress, thread)->has_changed = false;
        g_hash_table_iter_remove(&iterator);
    }
    return checkpoint;
}

static void restore_thread(struct sequencer_state *state, const struct thread_checkpoint *saved)
{
    const struct thread *thread = saved->thread;
    *losses_of_thread(state->losses, thread) = saved->losses;
    *forks_of_thread(state->forks, thread) = thread_forks_copy(&saved->forks);
    struct thread_progress *progress = progress_edit_thread(&state->progress, thread);
    *progress = saved->progress;
    progress->thread = thread;
    ARRAY_FOR_EACH(struct unwound *, sample, saved->samples)
        g_queue_push_tail(&progress->samples, g_atomic_rc_box_acquire(*sample));
}

void resumption_start(struct resumption *resumption, struct sequencer_state *state,
                      const struct checkpoint *checkpoint, const GPtrArray *threads)
{
    *losses_totals(state->losses) = checkpoint->losses;
    state->dealt_through = checkpoint->dealt_through;
    for (guint i = 0; i < threads->len; i++)
        restore_thread(state, threads->pdata[i]);
    g_hash_table_remove_all(state->progress.changed);

    for (guint i = 0; i < checkpoint->streams->len; i++) {
        const struct stream_checkpoint *saved =
            &g_array_index(checkpoint->streams, struct stream_checkpoint, i);
        const struct stream_queue *queue = stream_queues_at(state->progress.streams, i);
        *progress_of_stream(&state->progress, queue->stream) = saved->progress;
        losses_restore_stream(state->losses, queue->stream, &saved->losses);
        const struct queued_chunk *head = stream_queue_head(queue);
        struct resuming_stream own = {head && head->chunk->number <= saved->next.chunk, saved->next,
                                      saved->overrun};
        resumption->pending += own.is_pending;
        ARRAY_ADD(&resumption->streams, &own);
    }
}

void resumption_clear(struct resumption *resumption)
{
    g_clear_pointer(&resumption->streams, g_array_unref);
}

static bool deal_overrun(struct overrun *overrun, struct sequencer_state *state,
                         struct pass_counts *counts, struct queued_chunk *head)
{
    overrun->is_on = false;
    const GArray *slices = head->flow->slices;
    bool is_found = slice_mark_find(&overrun->mark, head->flow, &head->next_slice) &&
                    head->next_slice < slices->len &&
                    !g_array_index(slices, struct flow_slice, head->next_slice).is_gap;
    if (!is_found)
        return false;
    pass_counts_note_dealt(counts, g_array_index(slices, struct flow_slice, head->next_slice).time,
                           head->chunk->origin.buffer.at);
    overrun_deal(overrun, head, &state->output);
    return true;
}

bool resumption_skip(struct resumption *resumption, struct sequencer_state *state,
                     struct pass_counts *counts, struct queued_chunk *head)
{
    guint index = head->chunk->stream->index;
    if (index >= array_length(resumption->streams))
        return true;
    struct resuming_stream *own =
        &g_array_index(resumption->streams, struct resuming_stream, index);
    if (!own->is_pending)
        return true;

    uint64_t number = head->chunk->number;
    bool is_alike = !own->overrun.is_on || own->overrun.mark.chunk != number ||
                    deal_overrun(&own->overrun, state, counts, head);
    head->next_slice = number < own->next.chunk ? head->flow->slices->len : 0;
    if (number == own->next.chunk)
        is_alike &= slice_mark_find(&own->next, head->flow, &head->next_slice);
    own->is_pending = number < own->next.chunk && head->link.next;
    resumption->pending -= !own->is_pending;
    return is_alike;
}
