#include "daemon/pass/scheduler.h"

enum {
    FLOW_BYTES_PER_WORKER = 2 << 20,
    /* In chunks: how far a worker takes the stream that it last decoded ahead of the others. */
    OWN_STREAM_LEAD = 3,
    /* All that perf's usual ring buffer holds. */
    USUAL_BUFFER_BYTES = 4 << 20,
};

struct scheduler {
    struct scheduler_setup pass;
    unsigned workers;      /* that the pool has been asked for */
    unsigned busy_workers; /* of those, the ones with a job in hand */
    bool is_ending_wait;   /* the pass is about to stop waiting for watermarks */
    /* Of the queued bytes, those that waited for watermarks, and not for a worker. */
    uint64_t blocked_bytes;
};

struct scheduler *scheduler_new(const struct scheduler_setup *setup)
{
    struct scheduler *scheduler = g_new0(struct scheduler, 1);
    scheduler->pass = *setup;
    return scheduler;
}

void scheduler_free(struct scheduler *scheduler)
{
    g_free(scheduler);
}

static uint64_t queued_bytes(const struct scheduler *scheduler)
{
    return stream_queues_bytes(scheduler->pass.streams);
}

static int64_t sideband_through(const struct scheduler *scheduler)
{
    return stream_queues_sideband_through(scheduler->pass.streams);
}

/* How many threads could be replayed now. */
static guint count_replayable(const struct scheduler *scheduler)
{
    const struct scheduler_setup *pass = &scheduler->pass;
    guint ready = thread_queues_count_ready(pass->threads);
    return ready > 0 && subscribers_hold_replay(pass->subscribers, scheduler_is_pressed(scheduler))
               ? 0
               : ready;
}

static guint lead_of(const struct stream_queue *queue)
{
    bool is_own = pthread_equal(queue->last_worker, pthread_self());
    return queue->chunks_ahead + (is_own ? 0 : OWN_STREAM_LEAD);
}

/* The sequencer will first run out of the stream that is least far ahead. */
static bool is_more_urgent(const struct scheduler *scheduler, const struct stream_queue *queue,
                           const struct stream_queue *other)
{
    if (lead_of(queue) != lead_of(other))
        return lead_of(queue) < lead_of(other);
    return order_precedes(sequencer_floor(scheduler->pass.sequencer, queue),
                          sequencer_floor(scheduler->pass.sequencer, other));
}

/* NULL if no chunk can be decoded now, which does not depend on who asks. */
static struct queued_chunk *next_chunk(const struct scheduler *scheduler)
{
    const struct scheduler_setup *pass = &scheduler->pass;
    bool has_room = pass->streams->flow_bytes < (size_t)FLOW_BYTES_PER_WORKER * pass->pool_size;
    if (!has_room && thread_queues_count_steps(pass->threads) > 0)
        return NULL;
    struct queued_chunk *best = NULL;
    for (guint i = 0; i < stream_queues_count(pass->streams); i++) {
        const struct stream_queue *queue = stream_queues_at(pass->streams, i);
        struct queued_chunk *chunk = stream_queues_next_decodable(pass->streams, queue);
        /* Even with no room, the sequencer must have each stream's first chunk to go on. */
        if (chunk && (has_room || chunk == stream_queue_head(queue)) &&
            (!best || is_more_urgent(scheduler, queue, best->queue)))
            best = chunk;
    }
    return best;
}

unsigned scheduler_add_workers(struct scheduler *scheduler)
{
    unsigned jobs = count_replayable(scheduler) +
                    (next_chunk(scheduler) ? scheduler->busy_workers + 2 : 0) +
                    unwinder_has_job(scheduler->pass.unwinder, sideband_through(scheduler));
    unsigned wanted = MIN(scheduler->busy_workers + jobs, scheduler->pass.pool_size);
    unsigned added = MAX(wanted, scheduler->workers) - scheduler->workers;
    scheduler->workers += added;
    return added;
}

static struct job begin_decoding(const struct scheduler *scheduler, struct queued_chunk *next)
{
    struct job job = {.type = JOB_DECODE};
    size_t limit = scheduler->pass.pool_size > 1 ? MAX_CHUNKS_PER_JOB : 1;
    do {
        queued_chunk_begin_decode(next);
        job.chunks[job.chunk_count++] = next;
        next = job.chunk_count < limit ? next_chunk(scheduler) : NULL;
    } while (next && next->queue == job.chunks[0]->queue);
    return job;
}

struct job scheduler_begin_job(struct scheduler *scheduler)
{
    scheduler->busy_workers++;
    struct queued_chunk *chunk = next_chunk(scheduler);
    struct thread_queue *thread = count_replayable(scheduler) > 0
                                      ? thread_queues_choose(scheduler->pass.threads, chunk != NULL)
                                      : NULL;
    if (thread)
        return (struct job){.type = JOB_REPLAY, .thread = thread};
    if (unwinder_has_job(scheduler->pass.unwinder, sideband_through(scheduler)))
        return (struct job){.type = JOB_UNWIND};
    return chunk ? begin_decoding(scheduler, chunk) : (struct job){.type = JOB_NONE};
}

void scheduler_end_job(struct scheduler *scheduler)
{
    scheduler->busy_workers--;
    scheduler->workers--;
}

bool scheduler_has_workers(const struct scheduler *scheduler)
{
    return scheduler->workers > 0;
}

bool scheduler_is_idle(const struct scheduler *scheduler)
{
    return scheduler->busy_workers == 0 && !scheduler->is_ending_wait &&
           thread_queues_count_ready(scheduler->pass.threads) == 0 && !next_chunk(scheduler) &&
           !unwinder_is_behind(scheduler->pass.unwinder, sideband_through(scheduler));
}

bool scheduler_is_full(const struct scheduler *scheduler)
{
    uint64_t queued = queued_bytes(scheduler);
    return queued >= scheduler->pass.settings->queue_limit ||
           (queued > 0 && budget_is_spent(scheduler->pass.budget, RESOURCE_QUEUED_BYTES));
}

bool scheduler_has_room(const struct scheduler *scheduler)
{
    const struct pass_settings *settings = scheduler->pass.settings;
    bool may_queue = settings->live || queued_bytes(scheduler) < settings->queue_mark;
    /* If it is idle and still full, all that it holds is the end of an unfinished buffer. */
    return settings->shed || (may_queue && !scheduler_is_full(scheduler)) ||
           scheduler_is_idle(scheduler);
}

/* New trace must not be shed for the sake of trace that only waits, so that wait ends sooner. */
static bool has_no_room_to_wait(const struct scheduler *scheduler)
{
    const struct scheduler_setup *pass = &scheduler->pass;
    uint64_t queued = queued_bytes(scheduler);
    return scheduler_is_full(scheduler) ||
           (pass->settings->shed &&
            (queued >= pass->settings->queue_limit / 4 * 3 ||
             queued / 3 > budget_room(pass->budget, RESOURCE_QUEUED_BYTES)));
}

bool scheduler_must_stop_waiting(struct scheduler *scheduler)
{
    const struct stream_queues *streams = scheduler->pass.streams;
    bool is_idle = scheduler_is_idle(scheduler);
    uint64_t queued = queued_bytes(scheduler);
    scheduler->blocked_bytes = is_idle ? queued : MIN(queued, scheduler->blocked_bytes);
    if (!is_idle || !has_no_room_to_wait(scheduler) ||
        streams->assumed_watermark >= streams->input.latest_horizon)
        return false;
    scheduler->is_ending_wait = true;
    return true;
}

void scheduler_note_stopped_waiting(struct scheduler *scheduler)
{
    scheduler->is_ending_wait = false;
}

/*
 * CPUs that are equally busy fill their buffers at the same time, and that burst is no overload.
 * This is how much the others add to the largest.
 */
static uint64_t simultaneous_bytes(const struct stream_queues *streams)
{
    uint64_t sum = 0;
    uint64_t largest = 0;
    for (guint i = 0; i < stream_queues_count(streams); i++) {
        uint64_t bytes = MIN(stream_queues_at(streams, i)->input.buffer_bytes, USUAL_BUFFER_BYTES);
        sum += bytes;
        largest = MAX(largest, bytes);
    }
    return sum - largest;
}

bool scheduler_is_overloaded(const struct scheduler *scheduler)
{
    const struct scheduler_setup *pass = &scheduler->pass;
    uint64_t queued = queued_bytes(scheduler);
    uint64_t allowed = scheduler->blocked_bytes + pass->settings->queue_mark;
    return pass->settings->live && queued > allowed &&
           queued > allowed + simultaneous_bytes(pass->streams);
}

/* A query falls behind its capture at no cost to that, for as long as its queue has room. */
bool scheduler_is_pressed(const struct scheduler *scheduler)
{
    const struct pass_settings *settings = scheduler->pass.settings;
    return settings->is_query ? scheduler_is_overloaded(scheduler) : settings->live;
}
