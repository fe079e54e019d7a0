#include "daemon/capture/sequencer.h"

#include "daemon/capture/absences.h"
#include "daemon/capture/forks.h"
#include "daemon/capture/losses.h"
#include "daemon/capture/stack_samples.h"
#include "daemon/capture/steps.h"
#include "daemon/capture/waiting.h"

static void post_gap(struct capture *capture, const struct chunk *chunk, struct thread_view view,
                     struct flow_slice gap)
{
    gap.view = view;
    if (gap_hides_calls(gap.gap.reason))
        capture_queue(capture, view.thread)->knows_of_loss = true;
    steps_post(capture, capture_queue(capture, view.thread),
               &(struct step){.type = STEP_GAP, .cpu = chunk->origin.cpu, .slice = gap}, NULL);
}

static bool says_nothing_new(const struct stream_progress *progress, const struct flow_slice *gap)
{
    if (progress->flowing)
        return false;
    if (!gap_is_loss(gap->gap.reason))
        return true;
    return progress->has_gap && progress->gap.gap.reason == gap->gap.reason &&
           progress->gap.view.thread == gap->view.thread &&
           progress->gap.gap.place.dso == gap->gap.place.dso &&
           (gap->gap.bytes == 0 || gap->gap.reason == GAP_MISSING_IMAGE);
}

/* Whose sample a gap is: its own thread's, else that of whoever is most likely to have run. */
static struct thread_view owner_of_gap(struct capture *capture, const struct chunk *chunk,
                                       const struct flow_slice *gap)
{
    const struct trace_origin *origin = &chunk->origin;
    if (gap->view.thread)
        return gap->view;
    const struct stream_progress *progress = &chunk->stream->progress;
    if (progress->last.thread && (progress->flowing || origin->tid == NO_ID))
        return progress->last;
    return machine_view_thread(capture->machine, origin->tid, origin->cpu, origin->stream,
                               &origin->buffer);
}

static void count_missing(struct capture *capture, const struct flow_gap *gap, bool is_new)
{
    struct missing_cost *cost = g_hash_table_lookup(capture->missing, gap->place.dso);
    if (!cost)
        g_hash_table_insert(capture->missing, (void *)gap->place.dso,
                            cost = g_new0(struct missing_cost, 1));
    cost->gaps += is_new;
    cost->bytes += gap->bytes;
}

static void deal_gap(struct capture *capture, const struct chunk *chunk,
                     const struct flow_slice *gap)
{
    struct stream_progress *progress = &chunk->stream->progress;
    if (gap->gap.reason == GAP_MISSING_IMAGE && gap->gap.place.dso)
        count_missing(capture, &gap->gap, true);
    struct thread_view owner = owner_of_gap(capture, chunk, gap);
    post_gap(capture, chunk, owner, *gap);
    capture->gaps[gap->gap.reason]++;
    if (gap_hides_switches(gap->gap.reason))
        losses_begin(capture, chunk->stream, chunk, gap->gap.reason);
    else if (gap->gap.reason == GAP_MISSING_IMAGE)
        losses_end(capture, chunk->stream, gap->position);
    progress->flowing = false;
    progress->has_gap = true;
    progress->gap = *gap;
}

/*
 * Does what cannot wait for the gap's turn: it ends the run before it.
 * Returns whether that is all there is to it.
 */
static bool join_gap(struct capture *capture, const struct chunk *chunk,
                     const struct flow_slice *gap)
{
    struct stream_progress *progress = &chunk->stream->progress;
    if (says_nothing_new(progress, gap)) {
        if (gap->gap.reason == GAP_MISSING_IMAGE && gap->gap.place.dso)
            count_missing(capture, &gap->gap, false);
        return true;
    }
    if (!progress->flowing || !progress->last.thread)
        return false;
    if (!gap->view.thread || gap->view.thread == progress->last.thread) {
        deal_gap(capture, chunk, gap);
        return true;
    }
    struct flow_slice echo = *gap;
    echo.gap.is_anothers = true;
    post_gap(capture, chunk, progress->last, echo);
    progress->flowing = progress->has_gap = false;
    return false;
}

/*
 * Settles what the run means for the one before it in its stream. That cannot wait for the run's
 * turn, since the earlier thread may go on elsewhere first.
 */
static void join_execution(struct capture *capture, const struct chunk *chunk,
                           const struct flow_slice *slice)
{
    struct stream_progress *progress = &chunk->stream->progress;
    if (!progress->flowing || !progress->last.thread)
        return;
    if (progress->next_ip != 0 && progress->next_ip != slice->execution.start.ip) {
        struct flow_slice gap = {.is_gap = true, .time = slice->time};
        gap.gap = (struct flow_gap){.reason = GAP_WRONG_IMAGE, .place.ip = progress->next_ip};
        join_gap(capture, chunk, &gap);
    } else if (progress->last.thread != slice->view.thread) {
        steps_post(capture, capture_queue(capture, progress->last.thread),
                   &(struct step){.type = STEP_SWITCH_OUT, .slice = *slice}, NULL);
        progress->last = slice->view;
        progress->has_switched = true;
    }
}

/* Returns the stream's next slice that must wait for its turn, if that is decoded. */
static const struct flow_slice *head_slice(struct capture *capture, struct stream *stream)
{
    while (stream->chunks.head) {
        struct chunk *chunk = stream->chunks.head->data;
        if (chunk->state != CHUNK_DECODED)
            break;
        GArray *slices = chunk->flow->slices;
        for (; chunk->next_slice < slices->len; chunk->next_slice++) {
            const struct flow_slice *slice =
                &g_array_index(slices, struct flow_slice, chunk->next_slice);
            if (!slice->is_gap)
                join_execution(capture, chunk, slice);
            if (!slice->is_gap || !join_gap(capture, chunk, slice))
                return slice;
        }
        stream->chunks_ahead--;
        g_queue_pop_head_link(&stream->chunks);
        capture_release_chunk(capture, chunk);
    }
    return NULL;
}

static struct order order_in_buffer(const struct chunk *chunk, uint32_t byte)
{
    return (struct order){(uint64_t)chunk->origin.buffer.at, chunk_input_offset(chunk, byte),
                          chunk->stream->index};
}

static struct order order_of(const struct capture *capture, const struct chunk *chunk,
                             const struct flow_slice *slice)
{
    const struct stream *stream = chunk->stream;
    if (!capture->by_timestamps)
        return order_in_buffer(chunk, slice->byte);
    /* With no timestamp, it follows on from the last; but not from before its buffer began. */
    uint64_t stamp = stream->progress.order.stamp;
    if (chunk->origin.clock)
        stamp = MAX(stamp, (uint64_t)chunk->origin.buffer.since);
    return (struct order){slice->stamp ? slice->stamp : stamp, 0, stream->index};
}

struct order sequencer_floor(const struct capture *capture, const struct stream *stream)
{
    const struct chunk *first = g_queue_peek_head((GQueue *)&stream->chunks);
    if (capture->by_timestamps)
        return stream->progress.order;
    if (first)
        return order_in_buffer(first, 0);
    return stream->is_receiving ? stream->receiving_order : stream->progress.order;
}

enum hindrance {
    HINDRANCE_NONE,
    HINDRANCE_DECODING, /* a worker will get to it */
    HINDRANCE_AGENT,    /* it lacks trace, or the sideband for the trace that it has */
};

/* Why the stream may yet give a slice that comes before this one. */
static enum hindrance hindrance_of(const struct capture *capture, const struct stream *stream,
                                   struct order order, int64_t position)
{
    const struct chunk *chunk = stream->chunks.head ? stream->chunks.head->data : NULL;
    if ((chunk && chunk->state == CHUNK_DECODED) ||
        !order_precedes(sequencer_floor(capture, stream), order))
        return HINDRANCE_NONE;
    if (chunk)
        return chunk->origin.buffer.horizon <= capture_sideband_through(capture)
                   ? HINDRANCE_DECODING
                   : HINDRANCE_AGENT;
    if (position <= capture_assumed_watermark(capture, stream))
        return HINDRANCE_NONE;
    if (stream->is_receiving)
        return HINDRANCE_DECODING;
    return position <= stream->watermark ? HINDRANCE_NONE : HINDRANCE_AGENT;
}

/* Whether trace that has yet to come may show the thread before the position. */
static bool awaits_trace(struct capture *capture, const struct thread *thread,
                         const struct stream *own, struct order order, int64_t position)
{
    struct absence absence = absence_of(capture, capture_queue(capture, thread), own, position);
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream *stream = capture_stream(capture, i);
        if (hindrance_of(capture, stream, order, position) == HINDRANCE_AGENT &&
            absence_reaches(&absence, stream, stream_shown_through(stream)))
            return true;
    }
    return false;
}

static bool must_wait(struct capture *capture, const struct stream *own,
                      const struct flow_slice *slice, struct order order)
{
    bool some_are_behind = false;
    for (guint i = 0; i < capture->streams->len; i++) {
        enum hindrance hindrance =
            hindrance_of(capture, capture_stream(capture, i), order, slice->position);
        if (hindrance == HINDRANCE_DECODING)
            return true;
        some_are_behind |= hindrance == HINDRANCE_AGENT;
    }
    if (!some_are_behind || !capture->setup.live)
        return some_are_behind;
    const struct thread *thread = slice->view.thread;
    if (!thread || (own->progress.flowing && !own->progress.has_switched && !slice->is_gap))
        return false;
    bool waits = awaits_trace(capture, thread, own, order, slice->position) ||
                 (forks_may_inherit(capture_queue(capture, thread)) &&
                  awaits_trace(capture, thread->parent, own, order, thread->born));
    if (waits)
        waiting_begin(capture, slice->position);
    return waits;
}

static void deal_execution(struct capture *capture, struct chunk *chunk,
                           const struct flow_slice *slice, struct order order)
{
    struct stream_progress *progress = &chunk->stream->progress;
    struct thread_queue *queue = capture_queue(capture, slice->view.thread);
    bool goes_straight_on = progress->flowing && !progress->has_switched;
    struct flow_slice gap = {.is_gap = true, .time = slice->time};
    if (losses_account_execution(capture, chunk, queue, slice, order, goes_straight_on,
                                 &gap.gap.reason))
        post_gap(capture, chunk, slice->view, gap);
    forks_precede_execution(capture, queue, chunk, slice);
    stack_samples_precede_execution(capture, queue, slice, chunk->origin.buffer.horizon);
    times_note_dealt(&capture->times, slice->time, chunk->origin.buffer.at);
    queue->has_run = true;
    queue->last_execution.dated = slice->execution.last_dated;
    queue->last_execution.buffer = chunk->origin.buffer.at;
    queue->knows_of_loss = false;
    steps_post(capture, queue,
               &(struct step){
                   .type = STEP_EXECUTION,
                   .cpu = chunk->origin.cpu,
                   .begins_trace = !progress->flowing,
                   .flow = chunk->flow,
                   .slice = *slice,
               },
               chunk);
    progress->last = slice->view;
    progress->flowing = true;
    progress->has_switched = progress->has_gap = false;
    progress->next_ip = slice->execution.next_ip;
    progress->last_dated = slice->execution.last_dated;
    capture->sequenced_through = MAX(capture->sequenced_through, slice->position);
}

/* From the trace alone: a gap's order can rest on watermarks, which differ from agent to agent. */
static int64_t time_of_gap(const struct chunk *chunk, const struct flow_slice *gap)
{
    const GArray *slices = chunk->flow->slices;
    uint64_t stamp = gap->stamp ?: chunk->stream->progress.last_stamp;
    for (guint i = chunk->next_slice; stamp == 0 && i < slices->len; i++)
        stamp = g_array_index(slices, struct flow_slice, i).stamp;
    return stamp ? (int64_t)stamp : gap->time;
}

static bool deal_earliest(struct capture *capture)
{
    struct chunk *earliest = NULL;
    const struct flow_slice *slice = NULL;
    struct order order = {0};
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        const struct flow_slice *head = head_slice(capture, stream);
        struct chunk *chunk = head && stream->chunks.head ? stream->chunks.head->data : NULL;
        if (chunk && (!earliest || order_precedes(order_of(capture, chunk, head), order))) {
            earliest = chunk;
            slice = head;
            order = order_of(capture, chunk, head);
        }
    }
    if (!earliest || must_wait(capture, earliest->stream, slice, order))
        return false;
    waiting_end(capture, slice->position);
    if (slice->is_gap) {
        struct flow_slice gap = *slice;
        if (earliest->origin.clock && gap.time != NO_TIME)
            gap.time = time_of_gap(earliest, slice);
        deal_gap(capture, earliest, &gap);
    } else {
        deal_execution(capture, earliest, slice, order);
    }
    earliest->stream->progress.order = order;
    earliest->stream->progress.last_stamp = slice->stamp ?: earliest->stream->progress.last_stamp;
    earliest->next_slice++;
    return true;
}

void sequencer_advance(struct capture *capture)
{
    if (stack_samples_are_due(capture))
        return;
    while (deal_earliest(capture)) {
    }
    if (!capture->closed || capture->has_ended_queues || capture_has_chunks(capture))
        return;
    capture->has_ended_queues = true;
    for (guint i = 0; i < capture->queues->len; i++) {
        if (capture->queues->pdata[i])
            steps_post_end(capture, capture->queues->pdata[i]);
    }
}
