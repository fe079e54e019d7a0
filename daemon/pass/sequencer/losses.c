#include "daemon/pass/sequencer/losses.h"

#include "daemon/pass/queues/thread_table.h"
#include "daemon/pass/sequencer/absences.h"

#include <string.h>

struct losses {
    struct progress *progress;
    struct pass_counts *counts;
    bool live;

    GArray *by_stream;
    GPtrArray *by_thread; /* a thread table */
    unsigned losing_streams;
    struct loss_totals totals;
};

struct losses *losses_new(struct progress *progress, struct pass_counts *counts, bool live)
{
    struct losses *losses = g_new(struct losses, 1);
    *losses = (struct losses){
        .progress = progress,
        .counts = counts,
        .live = live,
        .by_stream = g_array_new(false, false, sizeof(struct stream_losses)),
        .by_thread = g_ptr_array_new_with_free_func(g_free),
    };
    return losses;
}

void losses_free(struct losses *losses)
{
    g_array_unref(losses->by_stream);
    g_ptr_array_unref(losses->by_thread);
    g_free(losses);
}

void losses_add_streams(struct losses *losses)
{
    while (losses->by_stream->len < stream_queues_count(losses->progress->streams)) {
        struct stream_losses stream = {.sink_group = losses->by_stream->len};
        g_array_append_val(losses->by_stream, stream);
    }
}

static const struct stream_queue *queue_at(const struct losses *losses, guint index)
{
    return stream_queues_at(losses->progress->streams, index);
}

static struct stream_losses *of_stream(const struct losses *losses, const struct stream *stream)
{
    return &g_array_index(losses->by_stream, struct stream_losses, stream->index);
}

static struct thread_losses *of_thread(struct losses *losses, const struct thread *thread)
{
    progress_edit_thread(losses->progress, thread);
    struct thread_losses *own = thread_table_find(losses->by_thread, thread);
    if (own)
        return own;
    own = thread_table_add(losses->by_thread, thread, g_new0(struct thread_losses, 1));
    /* A loss cannot have hit a thread that was forked after it. */
    if (thread->parent && thread->born > losses->totals.general_position)
        own->general_losses = losses->totals.general_losses;
    return own;
}

void losses_add_thread(struct losses *losses, const struct thread *thread)
{
    of_thread(losses, thread);
}

void losses_forget_thread(struct losses *losses, const struct thread *thread)
{
    g_free(thread_table_take(losses->by_thread, thread));
}

void losses_begin(struct losses *losses, const struct chunk *chunk, enum gap_reason reason)
{
    const struct stream_progress *progress = progress_of_stream(losses->progress, chunk->stream);
    struct stream_losses *own = of_stream(losses, chunk->stream);
    own->ends_at = 0;
    if (own->is_losing)
        return;
    losses->losing_streams++;
    own->is_losing = true;
    own->reason = reason;
    own->only_tid = chunk->is_per_thread ? chunk->origin.tid : NO_ID;
    own->hit_whole_sink = reason == GAP_TRUNCATED && chunk->drainer && chunk->lost_before;
    own->accounted_to = MAX(own->accounted_to, progress->last_dated);
    /* The agent had said that the stream was complete up to where this buffer begins. */
    if (!progress->is_flowing && chunk->origin.clock)
        own->accounted_to = MAX(own->accounted_to, chunk->origin.buffer.since);
    own->began = losses->totals.executions;
}

static void hit_thread(struct losses *losses, const struct stream *stream, int32_t tid,
                       int64_t position, enum gap_reason reason)
{
    struct moment moment = {position, position, position};
    struct thread_view view = machine_view_thread(losses->progress->machine, tid, stream->unit.cpu,
                                                  stream->index, &moment);
    struct thread_losses *thread = of_thread(losses, view.thread);
    thread->is_hit = true;
    thread->hit_at = MAX(thread->hit_at, position);
    thread->reason = reason;
}

/* Returns false if no switch record says who ran on the stream's CPU. */
static bool hit_scheduled(struct losses *losses, const struct stream *stream, int64_t from,
                          int64_t until, enum gap_reason reason)
{
    g_autoptr(GArray) turns = g_array_new(false, false, sizeof(struct turn));
    bool is_known =
        machine_list_turns(losses->progress->machine, stream->unit.cpu, from, until, turns);
    for (guint i = 0; i < turns->len; i++) {
        const struct turn *turn = &g_array_index(turns, struct turn, i);
        hit_thread(losses, stream, turn->tid, MAX(turn->from, from), reason);
    }
    return is_known;
}

static bool share_sink(const struct losses *losses, const struct stream *a, const struct stream *b)
{
    if (strcmp(a->sink, DEFAULT_SINK) != 0)
        return strcmp(a->sink, b->sink) == 0;
    return of_stream(losses, a)->sink_group == of_stream(losses, b)->sink_group;
}

/* Where sinks have no names, one CPU's trace in another's buffer shows that they share one. */
static void learn_sink(struct losses *losses, const struct chunk *chunk)
{
    if (!chunk->drainer || share_sink(losses, chunk->stream, chunk->drainer))
        return;
    uint32_t old_group = of_stream(losses, chunk->stream)->sink_group;
    for (guint i = 0; i < losses->by_stream->len; i++) {
        struct stream_losses *other = of_stream(losses, queue_at(losses, i)->stream);
        if (other->sink_group == old_group)
            other->sink_group = of_stream(losses, chunk->drainer)->sink_group;
    }
}

/* A sink that wraps can overwrite all of a CPU's trace, which leaves that stream no gap to show. */
static void hit_silent_sharers(struct losses *losses, const struct stream *stream, int64_t from,
                               int64_t until)
{
    for (guint i = 0; i < losses->by_stream->len; i++) {
        const struct stream *other = queue_at(losses, i)->stream;
        const struct stream_progress *progress = progress_of_stream(losses->progress, other);
        if (!of_stream(losses, other)->is_losing && !progress->is_flowing &&
            share_sink(losses, stream, other) &&
            of_stream(losses, other)->last_execution <= of_stream(losses, stream)->began &&
            progress->last_dated <= until)
            hit_scheduled(losses, other, MAX(from, progress->last_dated), until, GAP_TRUNCATED);
    }
}

/* Hits whoever ran on a losing stream, up to the position. */
static void hit_threads(struct losses *losses, const struct stream *stream, int64_t until)
{
    struct stream_losses *own = of_stream(losses, stream);
    int64_t from = own->accounted_to;
    if (until < from)
        return;
    own->accounted_to = until;
    if (own->only_tid != NO_ID) {
        hit_thread(losses, stream, own->only_tid, until, own->reason);
        return;
    }
    if (own->hit_whole_sink)
        hit_silent_sharers(losses, stream, from, until);
    if (hit_scheduled(losses, stream, from, until, own->reason))
        return;
    own->general_losses++;
    losses->totals.general_losses++;
    losses->totals.general_position = MAX(losses->totals.general_position, until);
    losses->totals.general_reason = own->reason;
}

static void stop_losing(struct losses *losses, const struct stream *stream)
{
    losses->losing_streams -= of_stream(losses, stream)->is_losing;
    of_stream(losses, stream)->is_losing = false;
}

void losses_end(struct losses *losses, const struct stream *stream, int64_t position)
{
    if (of_stream(losses, stream)->is_losing)
        hit_threads(losses, stream, position);
    stop_losing(losses, stream);
}

static void hit_on_all_streams(struct losses *losses, int64_t position)
{
    for (guint i = 0; losses->losing_streams > 0 && i < losses->by_stream->len; i++) {
        const struct stream_queue *queue = queue_at(losses, i);
        if (!of_stream(losses, queue->stream)->is_losing)
            continue;
        /* A live pass can be ahead of the stream, and does not know how long the loss lasts. */
        int64_t until = losses->live ? MIN(position, stream_queue_shown_through(queue)) : position;
        int64_t ends_at = of_stream(losses, queue->stream)->ends_at;
        if (ends_at != 0 && until >= ends_at)
            losses_end(losses, queue->stream, ends_at);
        else
            hit_threads(losses, queue->stream, until);
    }
}

/*
 * Whether the thread's time jumps here: back, into trace that came late, or forward again after it.
 * Its stack holds across neither jump.
 */
static bool is_out_of_turn(struct thread_losses *thread, const struct queued_chunk *source,
                           int64_t position, struct order order, bool goes_straight_on)
{
    bool was_late = thread->was_late;
    thread->was_late = order.stamp < thread->furthest_stamp && position < source->late_before;
    thread->furthest_stamp = MAX(thread->furthest_stamp, order.stamp);
    return thread->was_late ? !(was_late && goes_straight_on) : was_late;
}

/* Returns whether a loss has hit the thread since its last execution, and then forgets that. */
static bool take_hit(struct losses *losses, const struct stream *stream,
                     const struct flow_slice *execution, enum gap_reason *reason)
{
    struct thread_losses *thread = of_thread(losses, execution->view.thread);
    /* An idle task is never on another CPU. */
    uint64_t general_losses = execution->view.thread->tid == 0
                                  ? of_stream(losses, stream)->general_losses
                                  : losses->totals.general_losses;
    bool is_hit = thread->is_hit || thread->general_losses != general_losses;
    *reason = thread->is_hit ? thread->reason : losses->totals.general_reason;
    thread->general_losses = general_losses;
    /* In a live pass, the loss can lie ahead of this execution, and then hits a later one too. */
    thread->is_hit &= losses->live && losses->progress->streams->input.has_own_times &&
                      execution->position < thread->hit_at;
    return is_hit;
}

bool losses_precede_execution(struct losses *losses, const struct queued_chunk *source,
                              const struct flow_slice *execution, struct order order,
                              enum gap_reason *reason)
{
    const struct chunk *chunk = source->chunk;
    const struct thread *thread = execution->view.thread;
    const struct stream_progress *progress = progress_of_stream(losses->progress, chunk->stream);
    bool goes_straight_on = progress->is_flowing && !progress->has_switched;
    struct thread_losses *own = of_thread(losses, thread);
    learn_sink(losses, chunk);
    of_stream(losses, chunk->stream)->last_execution = ++losses->totals.executions;
    hit_on_all_streams(losses, execution->position);
    stop_losing(losses, chunk->stream);

    bool is_hit = take_hit(losses, chunk->stream, execution, reason);
    if (is_out_of_turn(own, source, execution->position, order, goes_straight_on)) {
        *reason = GAP_LATE;
    } else if (goes_straight_on || progress_of_thread(losses->progress, thread).knows_of_loss) {
        return false;
    } else if (is_hit) {
        return true; /* the gap was counted when its stream showed it */
    } else {
        g_auto(Absence) absence =
            absence_find(losses->progress, thread, chunk->stream, execution->position);
        if (!absence_hides_calls(&absence, chunk->origin.buffer.at, reason))
            return false;
    }
    losses->counts->gaps[*reason] += pass_counts_take_time(losses->counts, execution->time);
    return true;
}

bool losses_have_hit(struct losses *losses, const struct thread *thread)
{
    const struct thread_losses *own = of_thread(losses, thread);
    return own->is_hit || own->general_losses != losses->totals.general_losses;
}

int64_t losses_needed_from(const struct losses *losses, const struct stream *stream)
{
    const struct stream_progress *progress = progress_of_stream(losses->progress, stream);
    const struct stream_losses *own = of_stream(losses, stream);
    if (!own->is_losing && !progress->is_flowing)
        return POSITION_NEVER;
    return MAX(own->accounted_to, progress->last_dated);
}

struct loss_totals *losses_totals(struct losses *losses)
{
    return &losses->totals;
}

struct stream_losses losses_of_stream(const struct losses *losses, const struct stream *stream)
{
    return *of_stream(losses, stream);
}

void losses_restore_stream(struct losses *losses, const struct stream *stream,
                           const struct stream_losses *saved)
{
    *of_stream(losses, stream) = *saved;
    losses->losing_streams += saved->is_losing;
}

struct thread_losses *losses_of_thread(struct losses *losses, const struct thread *thread)
{
    return of_thread(losses, thread);
}
