#include "daemon/capture/stack_samples.h"

#include "daemon/base/lock.h"
#include "daemon/capture/scheduler.h"
#include "daemon/capture/steps.h"

enum {
    JOB_SAMPLES = 64,
    /* Only one has to agree with the trace after each loss, so dropping the oldest costs little. */
    MAX_PER_THREAD = 256,
};

static size_t size_of(const struct stack_sample *sample)
{
    return sizeof *sample + (sample->stack ? g_bytes_get_size(sample->stack) : 0) +
           (sample->callchain ? sample->callchain->len * sizeof(uint64_t) : 0);
}

static void free_sample(struct capture *capture, struct stack_sample *sample)
{
    budget_give(capture->setup.budget, RESOURCE_QUEUED_BYTES, size_of(sample));
    stack_sample_free(sample);
}

static int compare_positions(const void *left, const void *right, void *user_data G_GNUC_UNUSED)
{
    int64_t a = ((const struct stack_sample *)left)->position;
    int64_t b = ((const struct stack_sample *)right)->position;
    return (a > b) - (a < b);
}

bool capture_add_stack_samples(struct capture *capture, struct stack_sample *const *samples,
                               size_t count, GError **error)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += size_of(samples[i]);
    if (!budget_take(capture->setup.budget, RESOURCE_QUEUED_BYTES, size, error))
        return false;
    WITH_MUTEX(&capture->lock);
    GQueue *queue = &capture->stack_samples;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        is_sorted &= !queue->tail || compare_positions(queue->tail->data, samples[i], NULL) <= 0;
        g_queue_push_tail(queue, samples[i]);
    }
    if (!is_sorted)
        g_queue_sort(queue, compare_positions, NULL);
    scheduler_advance(capture);
    return true;
}

static bool next_is_due(const struct capture *capture)
{
    const GList *next = capture->stack_samples.head;
    return next &&
           ((const struct stack_sample *)next->data)->position <= capture_sideband_through(capture);
}

bool stack_samples_are_due(const struct capture *capture)
{
    return capture->is_unwinding || next_is_due(capture);
}

bool stack_samples_can_unwind(const struct capture *capture)
{
    return !capture->is_unwinding && next_is_due(capture);
}

static void give_to_thread(struct capture *capture, struct unwound *unwound)
{
    struct thread_queue *queue = capture_queue(capture, unwound->view.thread);
    g_clear_pointer(&queue->last_sample, unwound_release);
    queue->last_sample = g_atomic_rc_box_acquire(unwound);
    g_queue_push_tail(&queue->stack_samples, unwound);
    if (queue->stack_samples.length > MAX_PER_THREAD) /* the first is the one that can root most */
        unwound_release(g_queue_pop_nth(&queue->stack_samples, MAX_PER_THREAD / 2));
}

void stack_samples_unwind(struct capture *capture)
{
    struct stack_sample *samples[JOB_SAMPLES];
    struct unwound *results[JOB_SAMPLES];
    size_t count = 0;
    while (count < JOB_SAMPLES && next_is_due(capture))
        samples[count++] = g_queue_pop_head(&capture->stack_samples);
    capture->is_unwinding = true;
    pthread_mutex_unlock(&capture->lock);
    for (size_t i = 0; i < count; i++) {
        results[i] = arm_unwind(capture->machine, samples[i]);
        free_sample(capture, samples[i]);
    }
    pthread_mutex_lock(&capture->lock);
    capture->is_unwinding = false;
    for (size_t i = 0; i < count; i++)
        give_to_thread(capture, results[i]);
}

void stack_samples_precede_execution(struct capture *capture, struct thread_queue *queue,
                                     const struct flow_slice *execution, int64_t horizon)
{
    /* The run may go on past its last timestamp, so one later sample goes too. */
    int64_t end = MAX(execution->position, execution->execution.last_dated);
    for (struct unwound *next = NULL;
         (next = g_queue_peek_head(&queue->stack_samples)) && next->position <= horizon;) {
        bool is_later = next->position > end;
        g_queue_pop_head(&queue->stack_samples);
        steps_post(capture, queue, &(struct step){.type = STEP_STACK_SAMPLE, .sample = next}, NULL);
        if (is_later)
            break;
    }
}

void stack_samples_clear(struct capture *capture)
{
    for (struct stack_sample *sample = NULL; (sample = g_queue_pop_head(&capture->stack_samples));)
        free_sample(capture, sample);
}
