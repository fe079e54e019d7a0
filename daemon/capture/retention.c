#include "daemon/capture/retention.h"

#include "daemon/capture/exits.h"

#define QUIET_HISTORY_NS (INT64_C(60) * 1000 * 1000 * 1000)

/* Trace that has not come must not keep all history for ever. It can keep none before this. */
static int64_t oldest_for_awaited_trace(const struct capture *capture)
{
    if (!capture->setup.live && capture->bytes.received > 0)
        return capture->setup.timed ? capture->assumed_watermark - QUIET_HISTORY_NS : 0;
    int64_t now = capture_sideband_through(capture);
    int64_t usual = capture->setup.timed ? MAX(now - QUIET_HISTORY_NS, 0) : 0;
    if (!machine_is_crowded(capture->machine))
        return capture->setup.live ? usual : 0;
    int64_t oldest = MAX(usual, capture->forgotten_before);
    return oldest + (now - oldest) / 2;
}

static int64_t oldest_for_stream(const struct capture *capture, const struct stream *stream,
                                 int64_t for_awaited)
{
    const struct chunk *chunk = stream->chunks.head ? stream->chunks.head->data : NULL;
    int64_t oldest = capture_has_own_times(capture) ? stream->watermark : stream->last_buffer;
    if (chunk)
        oldest = MIN(oldest, chunk->origin.buffer.since);
    if (stream->progress.losing || stream->progress.flowing)
        oldest = MIN(oldest, MAX(stream->progress.accounted, stream->progress.last_dated));
    if (chunk || stream->is_receiving)
        return oldest;
    if (capture->setup.timed && capture->setup.settings.keeps_small)
        oldest = MAX(oldest, stream->watermark - QUIET_HISTORY_NS);
    return MAX(oldest, for_awaited);
}

/* The earliest position that trace still to be decoded or sequenced can be from. */
static int64_t oldest_needed(const struct capture *capture)
{
    const GList *sample = capture->stack_samples.head;
    int64_t for_awaited = oldest_for_awaited_trace(capture);
    int64_t oldest = capture_sideband_through(capture);
    if (sample)
        oldest = MIN(oldest, ((const struct stack_sample *)sample->data)->position);
    if (capture->streams->len == 0)
        oldest = MIN(oldest, for_awaited);
    for (guint i = 0; i < capture->streams->len; i++)
        oldest = MIN(oldest, oldest_for_stream(capture, capture_stream(capture, i), for_awaited));
    return oldest;
}

static bool was_traced(const void *user_data, const struct time_span *visit)
{
    const struct capture *capture = user_data;
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream *stream = capture_stream(capture, i);
        if (stream->unit.cpu == NO_ID ||
            (stream->unit.cpu == visit->cpu &&
             visit->until <= MAX(stream->watermark, stream->last_buffer)))
            return true;
    }
    return false;
}

void retention_advance(struct capture *capture)
{
    int64_t oldest = capture->is_unwinding ? 0 : oldest_needed(capture);
    if (oldest > capture->forgotten_before) {
        capture->forgotten_before = oldest;
        machine_forget(capture->machine, oldest, &(struct visit_check){was_traced, capture});
        exits_advance(capture, oldest);
    }
    exits_merge_oldest(capture);
}
