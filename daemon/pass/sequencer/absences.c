#include "daemon/pass/sequencer/absences.h"

struct absence absence_find(const struct progress *progress, const struct thread *thread,
                            const struct stream *stream, int64_t until)
{
    struct thread_progress before = progress_of_thread(progress, thread);
    int64_t from = before.has_run ? before.last_dated : thread->parent ? thread->born : 0;
    GArray *visits = g_array_new(false, false, sizeof(struct time_span));
    struct itinerary itinerary = machine_find_itinerary(progress->machine, thread, stream->unit.cpu,
                                                        MIN(from, until), until, visits);
    return (struct absence){progress->streams, before, stream, until, itinerary, visits};
}

void absence_clear(struct absence *absence)
{
    g_clear_pointer(&absence->visits, g_array_unref);
}

static const struct time_span *visit_at(const struct absence *absence, guint index)
{
    return &g_array_index(absence->visits, struct time_span, index);
}

bool absence_reaches(const struct absence *absence, const struct stream *stream, int64_t after)
{
    if (stream == absence->stream || absence->until <= after || absence->before.thread->tid <= 0)
        return false;
    if (!absence->itinerary.is_known || stream->unit.cpu == NO_ID)
        return true;
    for (guint i = 0; i < absence->visits->len; i++) {
        if (visit_at(absence, i)->cpu == stream->unit.cpu && visit_at(absence, i)->until > after)
            return true;
    }
    return false;
}

/* Whether the thread may be in trace that the pass has stopped waiting for. */
static bool may_be_in_late_trace(const struct absence *absence)
{
    const struct stream_queues *streams = absence->streams;
    if (absence->until > streams->latest_assumed_watermark)
        return false;
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        const struct stream_queue *queue = stream_queues_at(streams, i);
        if (!stream_queue_head(queue) &&
            absence->until <= stream_queues_assumed_for(streams, queue) &&
            absence_reaches(absence, queue->stream,
                            MAX(queue->input.watermark, queue->input.last_buffer)))
            return true;
    }
    return false;
}

static bool is_traced(const struct stream_queues *streams, int32_t cpu)
{
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        int32_t own = stream_queues_at(streams, i)->stream->unit.cpu;
        if (own == cpu || own == NO_ID)
            return true;
    }
    return false;
}

static bool ran_untraced(const struct absence *absence, int64_t buffer)
{
    bool has_moved = false;
    for (guint i = 0; i < absence->visits->len; i++) {
        int32_t cpu = visit_at(absence, i)->cpu;
        if (cpu != absence->stream->unit.cpu && !is_traced(absence->streams, cpu))
            return true;
        has_moved |= cpu != absence->stream->unit.cpu;
    }
    /*
     * Tracing does not stop within a buffer, so a stop that is dated there is only dated roughly.
     * The exception is a thread that moved between two CPUs while they were stopping in turn.
     */
    bool is_in_same_buffer = absence->before.has_run && absence->before.last_buffer == buffer &&
                             !(has_moved && absence->streams->input.has_own_times);
    return absence->itinerary.may_have_left ||
           (absence->itinerary.was_untraced && !is_in_same_buffer);
}

bool absence_hides_calls(const struct absence *absence, int64_t buffer, enum gap_reason *reason)
{
    /* A thread that is older than the trace starts with no frames anyway. */
    if (!absence->before.has_run && !absence->before.thread->parent)
        return false;
    bool may_be_late = may_be_in_late_trace(absence);
    *reason = may_be_late && absence->itinerary.is_known ? GAP_LATE : GAP_UNTRACED;
    return may_be_late || ran_untraced(absence, buffer);
}
