#include "daemon/capture/forks.h"

#include "daemon/capture/absences.h"
#include "daemon/capture/steps.h"

/* A child that runs only after its parent has forked this many more starts with no frames. */
enum {
    MAX_FORK_POINTS = 256
};

static void clear_fork_point(void *fork_point)
{
    fork_stack_release(((struct fork_point *)fork_point)->fork_stack);
}

/* Has the thread copy its stack now, for the child that it may have forked at the position. */
static void post_fork(struct capture *capture, struct thread_queue *queue, int64_t position)
{
    if (!queue->fork_points) {
        queue->fork_points = g_array_new(false, false, sizeof(struct fork_point));
        g_array_set_clear_func(queue->fork_points, clear_fork_point);
    }
    if (queue->fork_points->len == MAX_FORK_POINTS)
        g_array_remove_index(queue->fork_points, 0);
    struct fork_point fork_point = {position, fork_stack_new()};
    g_array_append_val(queue->fork_points, fork_point);
    queue->milestone = position;
    steps_post(capture, queue,
               &(struct step){.type = STEP_FORK,
                              .fork_stack = g_atomic_rc_box_acquire(fork_point.fork_stack)},
               NULL);
}

/* If the fork itself may not have been seen, the parent's stack is of some earlier time. */
static bool is_stale(struct capture *capture, const struct thread_queue *parent,
                     const struct chunk *chunk, int64_t fork)
{
    if (parent->lost_trace || parent->losses_seen != capture->general_losses)
        return true;
    struct absence absence = absence_of(capture, parent, chunk->stream, fork);
    return parent->last_execution.dated < fork &&
           absence_hides_calls(capture, &absence, chunk->origin.buffer.at, &(enum gap_reason){0});
}

static void inherit(struct capture *capture, struct thread_queue *child, const struct chunk *chunk)
{
    const struct thread *thread = child->thread;
    struct thread_queue *parent = capture_find_queue(capture, thread->parent);
    if (!parent || !parent->has_run)
        return;
    if (parent->milestone < thread->born && !is_stale(capture, parent, chunk, thread->born))
        post_fork(capture, parent, thread->born);
    for (guint i = 0; parent->fork_points && i < parent->fork_points->len; i++) {
        const struct fork_point *fork_point =
            &g_array_index(parent->fork_points, struct fork_point, i);
        if (thread->born != fork_point->position)
            continue;
        struct step step = {.type = STEP_INHERIT,
                            .fork_stack = g_atomic_rc_box_acquire(fork_point->fork_stack)};
        steps_post(capture, child, &step, NULL);
        g_array_remove_index(parent->fork_points, i);
        return;
    }
}

bool forks_may_inherit(const struct thread_queue *queue)
{
    const struct thread *thread = queue->thread;
    return !queue->has_run && !queue->knows_of_loss && thread->parent && thread->pid == thread->tid;
}

void forks_precede_execution(struct capture *capture, struct thread_queue *queue,
                             const struct chunk *chunk, const struct flow_slice *slice)
{
    if (!chunk->origin.clock)
        return;
    if (queue->has_run && slice->view.since > queue->milestone)
        post_fork(capture, queue, slice->view.since);
    queue->milestone = MAX(queue->milestone, slice->view.since);
    if (forks_may_inherit(queue))
        inherit(capture, queue, chunk);
}
