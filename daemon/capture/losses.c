#include "daemon/capture/losses.h"

#include "daemon/capture/absences.h"

#include <string.h>

void losses_begin(struct capture *capture, struct stream *stream, const struct chunk *chunk,
                  enum gap_reason reason)
{
    struct stream_progress *progress = &stream->progress;
    if (progress->losing)
        return;
    capture->losing_streams++;
    progress->losing = true;
    progress->loss_reason = reason;
    progress->loss_tid = chunk->is_per_thread ? chunk->origin.tid : NO_ID;
    progress->loss_is_sinks = reason == GAP_TRUNCATED && chunk->drainer && chunk->lost_before;
    progress->accounted = MAX(progress->accounted, progress->last_dated);
    /* The agent had said that it was complete up to there. */
    if (!progress->flowing && chunk->origin.clock)
        progress->accounted = MAX(progress->accounted, chunk->origin.buffer.since);
    progress->loss_began = capture->executions_dealt;
}

static void hit_thread(struct capture *capture, const struct stream *stream, int32_t tid,
                       int64_t position, enum gap_reason reason)
{
    struct moment moment = {position, position, position};
    struct thread_view view =
        machine_view_thread(capture->machine, tid, stream->unit.cpu, stream->index, &moment);
    struct thread_queue *queue = capture_queue(capture, view.thread);
    queue->lost_trace = true;
    queue->lost_at = MAX(queue->lost_at, position);
    queue->loss_reason = reason;
}

/* Returns false if no switch record says who ran on the stream's CPU. */
static bool hit_scheduled(struct capture *capture, const struct stream *stream, int64_t from,
                          int64_t until, enum gap_reason reason)
{
    g_autoptr(GArray) turns = g_array_new(false, false, sizeof(struct turn));
    bool is_known = machine_list_turns(capture->machine, stream->unit.cpu, from, until, turns);
    for (guint i = 0; i < turns->len; i++) {
        const struct turn *turn = &g_array_index(turns, struct turn, i);
        hit_thread(capture, stream, turn->tid, MAX(turn->from, from), reason);
    }
    return is_known;
}

static bool share_sink(const struct stream *a, const struct stream *b)
{
    if (strcmp(a->sink, DEFAULT_SINK) != 0)
        return strcmp(a->sink, b->sink) == 0;
    return a->progress.sink_group == b->progress.sink_group;
}

/* Where sinks have no names, one CPU's trace in another's buffer shows that they share one. */
static void learn_sink(struct capture *capture, const struct chunk *chunk)
{
    if (!chunk->drainer || share_sink(chunk->stream, chunk->drainer))
        return;
    uint32_t dissolved = chunk->stream->progress.sink_group;
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream_progress *progress = &capture_stream(capture, i)->progress;
        if (progress->sink_group == dissolved)
            progress->sink_group = chunk->drainer->progress.sink_group;
    }
}

/* A sink that wraps can overwrite all of a CPU's trace, which leaves that stream no gap to show. */
static void hit_silent_sharers(struct capture *capture, const struct stream *stream, int64_t from,
                               int64_t until)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream *other = capture_stream(capture, i);
        const struct stream_progress *progress = &other->progress;
        if (!progress->losing && !progress->flowing && share_sink(stream, other) &&
            progress->last_execution <= stream->progress.loss_began &&
            progress->last_dated <= until)
            hit_scheduled(capture, other, MAX(from, progress->last_dated), until, GAP_TRUNCATED);
    }
}

/* The stream has shown nothing of the time from `accounted` to `until`. */
static void hit_threads(struct capture *capture, struct stream *stream, int64_t until,
                        enum gap_reason reason)
{
    struct stream_progress *progress = &stream->progress;
    int64_t from = progress->accounted;
    if (until < from)
        return;
    progress->accounted = until;
    if (progress->losing && progress->loss_tid != NO_ID) {
        hit_thread(capture, stream, progress->loss_tid, until, reason);
        return;
    }
    if (progress->losing && progress->loss_is_sinks)
        hit_silent_sharers(capture, stream, from, until);
    if (hit_scheduled(capture, stream, from, until, reason))
        return;
    progress->general_losses++;
    capture->general_losses++;
    capture->general_loss_position = MAX(capture->general_loss_position, until);
    capture->general_loss_reason = reason;
}

static void stop_losing(struct capture *capture, struct stream *stream)
{
    capture->losing_streams -= stream->progress.losing;
    stream->progress.losing = false;
}

void losses_end(struct capture *capture, struct stream *stream, int64_t position)
{
    if (stream->progress.losing)
        hit_threads(capture, stream, position, stream->progress.loss_reason);
    stop_losing(capture, stream);
}

static void account_streams(struct capture *capture, int64_t position)
{
    for (guint i = 0; capture->losing_streams > 0 && i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        if (!stream->progress.losing)
            continue;
        /* A live capture can be ahead of the stream, and does not know how long the loss lasts. */
        int64_t until =
            capture->setup.live ? MIN(position, stream_shown_through(stream)) : position;
        hit_threads(capture, stream, until, stream->progress.loss_reason);
    }
}

/* A late run must neither build on newer frames nor leave older ones behind. */
static bool is_out_of_turn(struct thread_queue *queue, const struct chunk *chunk,
                           const struct flow_slice *execution, struct order order,
                           bool goes_straight_on)
{
    bool was_late = queue->was_late;
    bool is_behind = order.stamp < queue->furthest_stamp;
    queue->was_late = is_behind && execution->position < chunk->late_before;
    queue->furthest_stamp = MAX(queue->furthest_stamp, order.stamp);
    return queue->was_late ? !(was_late && goes_straight_on) : was_late;
}

/* Returns whether a loss has hit the thread since its last run. */
static bool take_losses(const struct capture *capture, const struct stream *stream,
                        struct thread_queue *queue, int64_t position, enum gap_reason *reason)
{
    /* An idle task is never on another CPU. */
    uint64_t general_losses =
        queue->thread->tid == 0 ? stream->progress.general_losses : capture->general_losses;
    bool is_hit = queue->lost_trace || queue->losses_seen != general_losses;
    *reason = queue->lost_trace ? queue->loss_reason : capture->general_loss_reason;
    queue->losses_seen = general_losses;
    /* In a live capture, the stream with the loss can be ahead of this one. */
    queue->lost_trace &=
        capture->setup.live && capture_has_own_times(capture) && position < queue->lost_at;
    return is_hit;
}

bool losses_account_execution(struct capture *capture, const struct chunk *chunk,
                              struct thread_queue *queue, const struct flow_slice *execution,
                              struct order order, bool goes_straight_on, enum gap_reason *reason)
{
    learn_sink(capture, chunk);
    chunk->stream->progress.last_execution = ++capture->executions_dealt;
    account_streams(capture, execution->position);
    stop_losing(capture, chunk->stream);

    bool is_hit = take_losses(capture, chunk->stream, queue, execution->position, reason);
    if (is_out_of_turn(queue, chunk, execution, order, goes_straight_on)) {
        *reason = GAP_LATE;
    } else if (goes_straight_on || queue->knows_of_loss) {
        return false;
    } else if (is_hit) {
        return true; /* the loss was counted when its stream showed it */
    } else {
        struct absence absence = absence_of(capture, queue, chunk->stream, execution->position);
        if (!absence_hides_calls(capture, &absence, chunk->origin.buffer.at, reason))
            return false;
    }
    capture->gaps[*reason]++;
    return true;
}
