#include "daemon/pass/retention.h"

/* How long mappings and switches are kept for a CPU whose trace does not come. */
#define QUIET_CPU_NS (INT64_C(60) * 1000 * 1000 * 1000)

/* Trace that has not come must not keep the past for ever. It can keep nothing before this. */
static int64_t oldest_for_awaited_trace(const struct retention_inputs *pass)
{
    const struct stream_queues *streams = pass->streams;
    bool timed = store_settings(pass->store)->timed;
    if (!pass->settings->live && streams->input.received_bytes > 0)
        return timed ? streams->assumed_watermark - QUIET_CPU_NS : 0;
    int64_t now = stream_queues_sideband_through(streams);
    int64_t usual = timed ? MAX(now - QUIET_CPU_NS, 0) : 0;
    if (!machine_is_crowded(store_machine(pass->store)))
        return pass->settings->live ? usual : 0;
    int64_t oldest = MAX(usual, pass->released_before);
    return oldest + (now - oldest) / 2;
}

static int64_t oldest_for_stream(const struct retention_inputs *pass,
                                 const struct stream_queue *queue, int64_t for_awaited)
{
    const struct queued_chunk *head = stream_queue_head(queue);
    int64_t oldest = MIN(input_next_start(&pass->streams->input, &queue->input),
                         sequencer_needed_from(pass->sequencer, queue));
    if (head)
        oldest = MIN(oldest, head->chunk->origin.buffer.since);
    if (head || queue->input.is_receiving)
        return oldest;
    if (store_settings(pass->store)->timed && !pass->settings->has_no_time_limit)
        oldest = MAX(oldest, queue->input.watermark - QUIET_CPU_NS);
    return MAX(oldest, for_awaited);
}

int64_t retention_needed_from(const struct retention_inputs *pass)
{
    const struct stream_queues *streams = pass->streams;
    int64_t for_awaited = oldest_for_awaited_trace(pass);
    int64_t oldest = stream_queues_sideband_through(streams);
    if (stream_queues_count(streams) == 0)
        return MIN(oldest, for_awaited);
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        int64_t for_stream = oldest_for_stream(pass, stream_queues_at(streams, i), for_awaited);
        oldest = MIN(oldest, for_stream);
    }
    return oldest;
}
