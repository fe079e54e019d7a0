#include "daemon/capture/scheduler.h"

#include "daemon/base/lock.h"
#include "daemon/capture/priorities.h"
#include "daemon/capture/retention.h"
#include "daemon/capture/sequencer.h"
#include "daemon/capture/stack_samples.h"
#include "daemon/capture/steps.h"

enum {
    /* Whoever decodes a chunk replays it, so this spares one busy thread most changes of core. */
    CHUNKS_PER_JOB = 4,
    /* All that perf's usual ring buffer holds. */
    USUAL_BUFFER_BYTES = 4 << 20,
};

/* Nothing can move until the agent says more. */
static bool is_starved(const struct capture *capture)
{
    return capture->busy_workers == 0 && capture->assumptions_queued == 0 &&
           capture->ready_queues.length == 0 && !priorities_next_chunk(capture) &&
           !stack_samples_are_due(capture);
}

static bool is_drained(const struct capture *capture)
{
    return !capture_has_chunks(capture) && capture->has_ended_queues && capture->queued_steps == 0;
}

bool scheduler_is_full(const struct capture *capture)
{
    uint64_t queued = capture_queued_bytes(capture);
    return queued >= capture->setup.settings.queue_limit ||
           (queued > 0 && budget_is_spent(capture->setup.budget, RESOURCE_QUEUED_BYTES));
}

struct capture_progress scheduler_progress(const struct capture *capture)
{
    bool may_queue =
        capture->setup.live || capture_queued_bytes(capture) < capture->setup.settings.queue_mark;
    return (struct capture_progress){
        /* If it is still starved at the limit, all that is queued is a buffer's unfinished end. */
        .has_room = capture->setup.shed || (may_queue && !scheduler_is_full(capture)) ||
                    is_starved(capture),
        .is_finished = is_drained(capture) && is_starved(capture),
    };
}

static void decode(struct capture *capture, struct chunk *next)
{
    struct chunk *chunks[CHUNKS_PER_JOB];
    size_t limit = pool_size(capture->setup.pool) > 1 ? CHUNKS_PER_JOB : 1;
    size_t count = 0;
    do {
        chunk_begin_decode(next);
        chunks[count++] = next;
        next = count < limit ? priorities_next_chunk(capture) : NULL;
    } while (next && next->stream == chunks[0]->stream);

    pthread_mutex_unlock(&capture->lock);
    for (size_t i = 0; i < count; i++)
        chunk_decode(chunks[i]);
    pthread_mutex_lock(&capture->lock);

    for (size_t i = 0; i < count; i++) {
        chunk_end_decode(chunks[i]);
        capture->flow_bytes += flow_size(chunks[i]->flow);
        limits_add(&capture->limits, LIMIT_BLOCK_BYTES, chunks[i]->flow->lacked_blocks);
    }
}

/* What a replay job leaves for the capture to take note of. */
struct replay_result {
    guint steps_done;
    uint64_t instructions;
    int64_t time; /* of the last of them */
    uint64_t overflows;
    uint64_t refusals;
    bool owes_notice;
    uint64_t drop_gaps[2];
};

/* Without the capture's lock. */
static struct replay_result replay_steps(struct thread_queue *queue, const GQueue *steps,
                                         const struct subscriber_set *subscriber_set)
{
    struct replay_result result = {0};
    WITH_MUTEX(&queue->replay_lock);
    struct sampler *sampler = &queue->replayer->sampler;
    replayer_attach(queue->replayer, subscriber_set);
    for (const GList *link = steps->head; link; link = link->next, result.steps_done++) {
        if (!replayer_step(queue->replayer, &((struct queued_step *)link->data)->step))
            break;
    }
    replayer_detach(queue->replayer);
    result.overflows = queue->replayer->state.stack.overflows;
    result.refusals = queue->replayer->graph.refusals;
    result.instructions = queue->replayer->state.instructions;
    result.time = thread_state_time(&queue->replayer->state);
    result.owes_notice = sampler_owes_notice(sampler);
    for (size_t i = 0; i < G_N_ELEMENTS(result.drop_gaps); i++) {
        result.drop_gaps[i] = sampler->new_drop_gaps[i];
        sampler->new_drop_gaps[i] = 0;
    }
    return result;
}

static void finish_replay(struct capture *capture, struct thread_queue *queue, GQueue *steps,
                          const struct replay_result *result)
{
    for (guint i = 0; i < result->steps_done; i++) {
        struct queued_step *done = g_queue_pop_head_link(steps)->data;
        if (done->chunk)
            capture_release_chunk(capture, done->chunk);
        step_clear(&done->step);
        g_free(done);
    }
    while (steps->tail)
        g_queue_push_head_link(&queue->steps, g_queue_pop_tail_link(steps));
    capture->queued_steps -= result->steps_done;
    capture->gaps[GAP_OVERLOAD] += result->drop_gaps[0];
    capture->gaps[GAP_SLOW_SUBSCRIBER] += result->drop_gaps[1];
    capture->queues_owing_notice += result->owes_notice - queue->owes_notice;
    queue->owes_notice = result->owes_notice;
    if (result->instructions > queue->instructions)
        times_note_replayed(&capture->times, result->time);
    queue->instructions = result->instructions;
    limits_add(&capture->limits, LIMIT_STACK_DEPTH, result->overflows - queue->overflows);
    limits_add(&capture->limits, LIMIT_PROFILE_BYTES, result->refusals - queue->refusals);
    queue->overflows = result->overflows;
    queue->refusals = result->refusals;
    queue->is_scheduled = false;
    if (queue->steps.length > 0)
        steps_make_ready(capture, queue);
    steps_wake_children(capture);
}

/* CPUs that are equally busy fill their buffers together: what the others then add to the largest.
 */
static uint64_t simultaneous_bytes(const struct capture *capture)
{
    uint64_t sum = 0;
    uint64_t largest = 0;
    for (guint i = 0; i < capture->streams->len; i++) {
        uint64_t bytes = MIN(capture_stream(capture, i)->buffer_bytes, USUAL_BUFFER_BYTES);
        sum += bytes;
        largest = MAX(largest, bytes);
    }
    return sum - largest;
}

/* Whether trace has been coming faster than the workers get through it. */
static bool is_overloaded(const struct capture *capture)
{
    uint64_t queued = capture_queued_bytes(capture);
    uint64_t allowed = capture->waiting_bytes + capture->setup.settings.queue_mark;
    return capture->setup.live && queued > allowed &&
           queued > allowed + simultaneous_bytes(capture);
}

static void replay(struct capture *capture, struct thread_queue *queue)
{
    guint count = capture->subscribers->len;
    g_autofree struct subscriber **subscribers = g_new(struct subscriber *, count);
    for (guint i = 0; i < count; i++)
        subscribers[i] = subscriber_retain(capture->subscribers->pdata[i]);
    struct subscriber_set subscriber_set = {
        .subscribers = subscribers,
        .count = count,
        .capture = &capture->name,
        .sample_account = capture->sample_account,
        .track = queue->number,
        .live = capture->setup.live,
        .overloaded = is_overloaded(capture),
        .final = is_drained(capture),
    };
    g_queue_unlink(&capture->ready_queues, &queue->ready_link);
    GQueue steps = steps_take(queue);

    pthread_mutex_unlock(&capture->lock);
    struct replay_result result = replay_steps(queue, &steps, &subscriber_set);
    for (guint i = 0; i < count; i++)
        subscriber_release(subscribers[i]);
    pthread_mutex_lock(&capture->lock);

    finish_replay(capture, queue, &steps, &result);
    if (subscriber_set.overloaded && !is_overloaded(capture))
        scheduler_send_notices(capture);
}

/* Does one job. If there are more, advancing asks the pool again, behind other captures. */
static void work(void *argument)
{
    struct capture *capture = argument;
    {
        WITH_MUTEX(&capture->lock);
        struct chunk *chunk = priorities_next_chunk(capture);
        struct thread_queue *queue = priorities_next_queue(capture, chunk != NULL);
        capture->busy_workers++;
        if (queue)
            replay(capture, queue);
        else if (stack_samples_can_unwind(capture))
            stack_samples_unwind(capture);
        else if (chunk)
            decode(capture, chunk);
        capture->busy_workers--;
        capture->workers--;
        scheduler_advance(capture);
        capture->cpu_time += pool_task_cpu_time();
    }
    capture_release(capture);
}

struct assumption {
    struct capture *capture;
    int64_t through;
};

/* Any amount of sideband may be waiting, so it is applied without the capture's lock. */
static void assume_watermarks(void *argument)
{
    g_autofree struct assumption *assumption = argument;
    struct capture *capture = assumption->capture;
    machine_advance(capture->machine, assumption->through);
    {
        WITH_MUTEX(&capture->lock);
        capture->assumed_watermark = MAX(capture->assumed_watermark, assumption->through);
        capture->latest_assumed_watermark =
            MAX(capture->latest_assumed_watermark, assumption->through);
        capture->assumptions_queued--;
        scheduler_advance(capture);
    }
    capture_release(capture);
}

void scheduler_stop_waiting(struct capture *capture)
{
    struct assumption assumption = {capture_retain(capture), capture->latest_horizon};
    capture->assumptions_queued++;
    pool_run(capture->setup.pool, assume_watermarks, g_memdup2(&assumption, sizeof assumption));
}

static void send_notices_of(struct capture *capture, const GPtrArray *queues)
{
    for (guint i = 0; capture->queues_owing_notice > 0 && i < queues->len; i++) {
        struct thread_queue *queue = queues->pdata[i];
        if (queue && queue->owes_notice)
            steps_make_ready(capture, queue);
    }
}

void scheduler_send_notices(struct capture *capture)
{
    send_notices_of(capture, capture->queues);
    send_notices_of(capture, capture->merged_queues);
}

static void charge_queue(struct capture *capture)
{
    uint64_t queued = capture_queued_bytes(capture);
    if (queued > capture->charged_bytes)
        budget_charge(capture->setup.budget, RESOURCE_QUEUED_BYTES,
                      queued - capture->charged_bytes);
    else
        budget_give(capture->setup.budget, RESOURCE_QUEUED_BYTES, capture->charged_bytes - queued);
    capture->charged_bytes = queued;
}

static void notify_watcher(struct capture *capture)
{
    struct capture_progress now = scheduler_progress(capture);
    if (now.has_room == capture->watched.has_room &&
        now.is_finished == capture->watched.is_finished)
        return;
    capture->is_watched = false;
    capture->setup.on_progress(capture->setup.user_data, capture->setup.id);
}

/* Trace must not be shed for the sake of trace that only waits, so that wait ends sooner. */
static bool has_no_room_to_wait(const struct capture *capture)
{
    uint64_t queued = capture_queued_bytes(capture);
    return scheduler_is_full(capture) ||
           (capture->setup.shed &&
            (queued >= capture->setup.settings.queue_limit / 4 * 3 ||
             queued / 3 > budget_room(capture->setup.budget, RESOURCE_QUEUED_BYTES)));
}

void scheduler_advance(struct capture *capture)
{
    if (capture->is_abandoned)
        return;
    sequencer_advance(capture);
    charge_queue(capture);
    bool starved = is_starved(capture);
    uint64_t queued = capture_queued_bytes(capture);
    capture->waiting_bytes = starved ? queued : MIN(queued, capture->waiting_bytes);
    if (starved && has_no_room_to_wait(capture) &&
        capture->assumed_watermark < capture->latest_horizon) {
        limits_add(&capture->limits, LIMIT_QUEUE, 1);
        scheduler_stop_waiting(capture);
    }
    if (capture->queues_owing_notice > 0 && is_drained(capture))
        scheduler_send_notices(capture);
    retention_advance(capture);
    limits_take_machines(&capture->limits, capture->machine);

    unsigned jobs = (priorities_can_replay(capture) ? capture->ready_queues.length : 0) +
                    (priorities_next_chunk(capture) ? capture->busy_workers + 2 : 0) +
                    stack_samples_can_unwind(capture);
    unsigned wanted = MIN(capture->busy_workers + jobs, pool_size(capture->setup.pool));
    for (; capture->workers < wanted; capture->workers++)
        pool_run(capture->setup.pool, work, capture_retain(capture));
    if (capture->is_watched)
        notify_watcher(capture);
}
