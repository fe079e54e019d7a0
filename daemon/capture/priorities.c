#include "daemon/capture/priorities.h"

#include "daemon/capture/sequencer.h"

enum {
    FLOW_BYTES_PER_WORKER = 2 << 20,
    MAX_QUEUES_PASSED_OVER = 16,
    /* In chunks: how far a worker takes the stream that it last decoded ahead of the others. */
    OWN_STREAM_LEAD = 3,
};

bool priorities_can_replay(const struct capture *capture)
{
    for (guint i = 0; capture->ready_queues.length > 0 && i < capture->subscribers->len; i++) {
        const struct subscriber *subscriber = capture->subscribers->pdata[i];
        if (subscriber_is_waited_for(subscriber, capture->setup.live) &&
            subscriber_has_plenty(subscriber))
            return false;
    }
    return capture->ready_queues.length > 0;
}

struct thread_queue *priorities_next_queue(const struct capture *capture, bool can_decode)
{
    if (!priorities_can_replay(capture))
        return NULL;
    const GList *link = capture->ready_queues.head;
    for (unsigned i = 0; link && i < MAX_QUEUES_PASSED_OVER; link = link->next, i++) {
        struct thread_queue *queue = link->data;
        if (!queue->steps.head || !queued_step_is_anothers(queue->steps.head->data))
            return queue;
    }
    return can_decode && !link ? NULL : g_queue_peek_head((GQueue *)&capture->ready_queues);
}

static guint lead_of(const struct stream *stream)
{
    bool is_own = pthread_equal(stream->last_worker, pthread_self());
    return stream->chunks_ahead + (is_own ? 0 : OWN_STREAM_LEAD);
}

/* The sequencer will miss first the stream that is least far ahead. */
static bool is_more_urgent(const struct capture *capture, const struct stream *stream,
                           const struct stream *other)
{
    if (lead_of(stream) != lead_of(other))
        return lead_of(stream) < lead_of(other);
    return order_precedes(sequencer_floor(capture, stream), sequencer_floor(capture, other));
}

struct chunk *priorities_next_chunk(const struct capture *capture)
{
    int64_t sideband = capture_sideband_through(capture);
    bool has_room =
        capture->flow_bytes < (size_t)FLOW_BYTES_PER_WORKER * pool_size(capture->setup.pool);
    if (!has_room && capture->queued_steps > 0)
        return NULL;
    struct chunk *best = NULL;
    for (guint i = 0; i < capture->streams->len; i++) {
        struct chunk *chunk = stream_next_decodable(capture_stream(capture, i), sideband);
        if (chunk && (has_room || !chunk->link.prev) &&
            (!best || is_more_urgent(capture, chunk->stream, best->stream)))
            best = chunk;
    }
    return best;
}
