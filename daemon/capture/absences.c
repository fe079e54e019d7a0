#include "daemon/capture/absences.h"

struct absence absence_of(struct capture *capture, const struct thread_queue *queue,
                          const struct stream *stream, int64_t until)
{
    const struct thread *thread = queue->thread;
    int64_t from = queue->has_run ? queue->last_execution.dated : thread->parent ? thread->born : 0;
    GArray *visits = g_array_set_size(capture->visits, 0);
    struct itinerary itinerary = machine_find_itinerary(capture->machine, thread, stream->unit.cpu,
                                                        MIN(from, until), until, visits);
    return (struct absence){queue, stream, until, itinerary, visits};
}

static const struct time_span *visit_at(const struct absence *absence, guint index)
{
    return &g_array_index(absence->visits, struct time_span, index);
}

bool absence_reaches(const struct absence *absence, const struct stream *stream, int64_t after)
{
    if (stream == absence->stream || absence->until <= after || absence->queue->thread->tid <= 0)
        return false;
    if (!absence->itinerary.is_known || stream->unit.cpu == NO_ID)
        return true;
    for (guint i = 0; i < absence->visits->len; i++) {
        if (visit_at(absence, i)->cpu == stream->unit.cpu && visit_at(absence, i)->until > after)
            return true;
    }
    return false;
}

static bool has_passed_over_trace(const struct capture *capture, const struct absence *absence)
{
    for (guint i = 0;
         absence->until <= capture->latest_assumed_watermark && i < capture->streams->len; i++) {
        const struct stream *stream = capture_stream(capture, i);
        if (!stream->chunks.head && absence->until <= capture_assumed_watermark(capture, stream) &&
            absence_reaches(absence, stream, MAX(stream->watermark, stream->last_buffer)))
            return true;
    }
    return false;
}

static bool is_traced(const struct capture *capture, int32_t cpu)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        int32_t own = capture_stream(capture, i)->unit.cpu;
        if (own == cpu || own == NO_ID)
            return true;
    }
    return false;
}

static bool ran_untraced(const struct capture *capture, const struct absence *absence,
                         int64_t buffer)
{
    bool has_moved = false;
    for (guint i = 0; i < absence->visits->len; i++) {
        int32_t cpu = visit_at(absence, i)->cpu;
        if (cpu != absence->stream->unit.cpu && !is_traced(capture, cpu))
            return true;
        has_moved |= cpu != absence->stream->unit.cpu;
    }
    /*
     * Tracing does not stop within a buffer, however roughly a stop is dated. But CPUs that share
     * one stop in turn, and times can show that the thread went from one to another meanwhile.
     */
    const struct thread_queue *queue = absence->queue;
    bool is_in_same_buffer = queue->has_run && queue->last_execution.buffer == buffer &&
                             !(has_moved && capture_has_own_times(capture));
    return absence->itinerary.may_have_left ||
           (absence->itinerary.was_untraced && !is_in_same_buffer);
}

bool absence_hides_calls(const struct capture *capture, const struct absence *absence,
                         int64_t buffer, enum gap_reason *reason)
{
    /* A thread that is older than the trace starts with no frames anyway. */
    if (!absence->queue->has_run && !absence->queue->thread->parent)
        return false;
    bool passed_over = has_passed_over_trace(capture, absence);
    *reason = passed_over && absence->itinerary.is_known ? GAP_LATE : GAP_UNTRACED;
    return passed_over || ran_untraced(capture, absence, buffer);
}
