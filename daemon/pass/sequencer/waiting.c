#include "daemon/pass/sequencer/waiting.h"

enum {
    LONGEST_COUNTED_PAUSE_US = G_USEC_PER_SEC,
    /* On a large machine there is always some CPU that has just caught up. */
    LONGEST_WAIT_US = 50 * G_USEC_PER_SEC,
};

static guint count_behind(const struct stream_queues *streams, int64_t position)
{
    guint count = 0;
    for (guint i = 0; i < stream_queues_count(streams); i++)
        count += stream_queues_at(streams, i)->input.watermark < position;
    return count;
}

void waiting_begin(struct waiting *waiting, const struct stream_queues *streams, int64_t position)
{
    if (waiting->is_on)
        return;
    waiting->is_on = true;
    waiting->position = position;
    waiting->streams_behind = count_behind(streams, position);
    waiting->lasted = waiting->stalled = 0;
}

void waiting_end(struct waiting *waiting, int64_t position)
{
    waiting->is_on &= position < waiting->position;
}

static void give_up(struct waiting *waiting, struct stream_queues *streams)
{
    waiting->is_on = false;
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        struct stream_queue *queue = stream_queues_at(streams, i);
        if (queue->input.watermark < waiting->position)
            stream_queues_assume_watermark(streams, queue, streams->input.latest_horizon);
    }
}

void waiting_note_input(struct waiting *waiting, struct stream_queues *streams, int64_t now)
{
    if (waiting->patience == 0 || waiting->watermark_calls == streams->input.watermark_calls)
        return;
    waiting->watermark_calls = streams->input.watermark_calls;
    int64_t passed = MIN(now - waiting->last_call, LONGEST_COUNTED_PAUSE_US);
    waiting->last_call = now;
    if (!waiting->is_on)
        return;
    guint behind = count_behind(streams, waiting->position);
    if (behind < waiting->streams_behind)
        waiting->stalled = 0;
    waiting->streams_behind = behind;
    if (waiting->stalled >= waiting->patience ||
        waiting->lasted >= MAX(waiting->patience, LONGEST_WAIT_US))
        give_up(waiting, streams);
    /* The awaited trace may be just behind this call, so the pause counts only from the next. */
    waiting->lasted += passed;
    waiting->stalled += passed;
}
