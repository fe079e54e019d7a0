#include "daemon/pass/intake.h"

static void add_chunk(struct intake *intake, struct kept_chunk kept, bool is_known_to_be_needed)
{
    struct stream_queues *streams = intake->streams;
    const struct chunk *chunk = kept.item->chunk;
    struct stream_queue *queue = stream_queues_at(streams, chunk->stream->index);
    bool is_last = false;
    bool is_needed =
        is_known_to_be_needed ||
        (!queue->has_all_chunks &&
         chunk_is_needed(chunk, &streams->input, pass_settings_end(intake->settings), &is_last));
    queue->has_all_chunks |= is_last;
    if (is_needed && !intake->settings->keeps_only)
        stream_queues_add(streams, kept.item, kept.late_before);
    else
        stream_queues_skip(streams, chunk);
    if (is_needed)
        history_add_chunk(intake->history, kept);
}

void intake_add_sample(struct intake *intake, struct unwound *sample)
{
    history_add_sample(intake->history, sample);
    thread_queues_note_sample(intake->threads, sample);
    sequencer_add_sample(intake->sequencer, sample);
}

static void start_threads(struct intake *intake, const struct pass_start *start)
{
    thread_queues_number_after(intake->threads, start->checkpoint->last_track);
    for (guint i = 0; i < start->threads->len; i++) {
        const struct thread_checkpoint *saved = start->threads->pdata[i];
        if (saved->replay)
            thread_queues_resume(intake->threads, saved->thread, saved->replay, saved->track);
        ARRAY_FOR_EACH(struct unwound *, sample, saved->samples)
            thread_queues_note_sample(intake->threads, *sample);
    }
}

void intake_start(struct intake *intake, const struct pass_start *start)
{
    struct stream_queues *streams = intake->streams;
    streams->input = start->input;
    stream_queues_assume_watermarks(streams, start->assumed_watermark);
    for (guint i = 0; i < start->streams->len; i++) {
        const struct start_stream *own = &g_array_index(start->streams, struct start_stream, i);
        struct stream_queue *queue = stream_queues_set_stream(streams, i, &own->input);
        stream_queues_assume_watermark(streams, queue, own->assumed_watermark);
        queue->next_number = queue->next_first_number =
            checkpoint_first_chunk(start->checkpoint, i);
    }
    sequencer_note_input(intake->sequencer, g_get_monotonic_time());
    ARRAY_FOR_EACH(const struct kept_chunk, chunk, start->chunks)
        add_chunk(intake, *chunk, true);
    sequencer_resume(intake->sequencer, start->checkpoint, start->threads);
    start_threads(intake, start);

    ARRAY_FOR_EACH(struct unwound *, sample, start->samples)
        intake_add_sample(intake, g_atomic_rc_box_acquire(*sample));
    for (guint i = 0; i < start->raw_samples->len; i++)
        unwinder_add(intake->unwinder, start->raw_samples->pdata[i]);
    unwinder_sort(intake->unwinder);

    intake->is_complete = start->is_complete;
    for (guint i = 0; intake->is_complete && i < stream_queues_count(streams); i++)
        stream_queues_at(streams, i)->has_all_chunks = true;
    if (intake->is_complete)
        streams->input.unsplit_bytes = 0;
}

void intake_check(struct intake *intake)
{
    const struct stream_queues *streams = intake->streams;
    int64_t end = pass_settings_end(intake->settings);
    bool has_all = stream_queues_count(streams) > 0 && end < POSITION_NEVER;
    for (guint i = 0; end < POSITION_NEVER && i < stream_queues_count(streams); i++) {
        struct stream_queue *queue = stream_queues_at(streams, i);
        /* A buffer may still come at the watermark itself. */
        queue->has_all_chunks |= sequencer_received_through(intake->sequencer, queue) > end &&
                                 !queue->input.is_receiving;
        has_all &= queue->has_all_chunks;
    }
    /* Its chunks may be waiting for their sideband. The first pass accounts for all the input. */
    intake->is_complete |= streams->input.is_closed || (has_all && intake->settings->is_query &&
                                                        stream_queues_are_empty(streams));
}

void intake_read(struct intake *intake)
{
    if (!intake_goes_on(intake))
        return;
    struct stream_queues *streams = intake->streams;
    g_auto(StoreNews) news = store_read(intake->reader);
    streams->input = news.input;
    for (guint i = 0; i < news.streams->len; i++)
        stream_queues_set_stream(streams, i, &g_array_index(news.streams, struct stream_input, i));
    for (guint i = 0; i < news.items->len; i++) {
        struct store_item *item = news.items->pdata[i];
        if (item->type == STORE_FORGOTTEN_THREAD) {
            exits_add(intake->exits, item->thread);
        } else if (item->type == STORE_STACK_SAMPLE) {
            unwinder_add(intake->unwinder, item);
        } else {
            int64_t dealt = sequencer_dealt_through(intake->sequencer);
            add_chunk(
                intake,
                (struct kept_chunk){item, stream_queues_late_before(streams, item->chunk, dealt)},
                false);
        }
    }
    unwinder_sort(intake->unwinder);
    sequencer_note_input(intake->sequencer, g_get_monotonic_time());
    intake_check(intake);
}

/* What is still queued then waits for other trace, without which its stacks could be wrong. */
void intake_hurry(struct intake *intake, bool is_idle)
{
    intake->is_hurried = true;
    if (!is_idle || intake->is_complete)
        return;
    for (guint i = 0; i < stream_queues_count(intake->streams); i++)
        stream_queues_end(intake->streams, stream_queues_at(intake->streams, i));
    intake->is_complete = true;
}
