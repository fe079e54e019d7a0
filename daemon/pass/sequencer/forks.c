#include "daemon/pass/sequencer/forks.h"

#include "daemon/pass/queues/thread_table.h"
#include "daemon/pass/sequencer/absences.h"

/* A child that runs only after its parent has forked this many more starts with no frames. */
enum {
    MAX_FORK_POINTS = 256
};

struct forks {
    struct progress *progress;
    struct losses *losses;
    struct step_output output;
    GPtrArray *by_thread; /* a thread table */
};

static void remove_point(struct thread_forks *own, guint index)
{
    fork_stack_release(g_array_index(own->points, struct fork_point, index).fork_stack);
    g_array_remove_index(own->points, index);
}

static void thread_forks_add_point(struct thread_forks *own, int64_t position,
                                   struct fork_stack *stack)
{
    if (array_length(own->points) >= MAX_FORK_POINTS)
        remove_point(own, 0);
    struct fork_point point = {position, stack};
    ARRAY_ADD(&own->points, &point);
}

struct thread_forks thread_forks_copy(const struct thread_forks *own)
{
    struct thread_forks copy = {own->last_change, NULL};
    ARRAY_FOR_EACH(const struct fork_point, point, own->points)
        thread_forks_add_point(&copy, point->position, g_atomic_rc_box_acquire(point->fork_stack));
    return copy;
}

void thread_forks_clear(struct thread_forks *own)
{
    ARRAY_FOR_EACH(struct fork_point, point, own->points)
        g_clear_pointer(&point->fork_stack, fork_stack_release);
    g_clear_pointer(&own->points, g_array_unref);
}

static void free_thread_forks(void *own)
{
    if (own)
        thread_forks_clear(own);
    g_free(own);
}

struct forks *forks_new(struct progress *progress, struct losses *losses, struct step_output output)
{
    struct forks *forks = g_new(struct forks, 1);
    *forks =
        (struct forks){progress, losses, output, g_ptr_array_new_with_free_func(free_thread_forks)};
    return forks;
}

void forks_free(struct forks *forks)
{
    g_ptr_array_unref(forks->by_thread);
    g_free(forks);
}

void forks_forget_thread(struct forks *forks, const struct thread *thread)
{
    free_thread_forks(thread_table_take(forks->by_thread, thread));
}

struct thread_forks *forks_of_thread(struct forks *forks, const struct thread *thread)
{
    progress_edit_thread(forks->progress, thread);
    return thread_table_find(forks->by_thread, thread)
               ?: thread_table_add(forks->by_thread, thread, g_new0(struct thread_forks, 1));
}

/* Has the thread copy its stack now, for the child that it may have forked at the position. */
static void post_fork(struct forks *forks, const struct thread *thread, int64_t position)
{
    struct thread_forks *own = forks_of_thread(forks, thread);
    struct fork_stack *stack = fork_stack_new();
    thread_forks_add_point(own, position, stack);
    own->last_change = position;
    step_output_post(
        &forks->output, thread,
        (struct step){.type = STEP_FORK, .fork_stack = g_atomic_rc_box_acquire(stack)});
}

/* If the trace may not show the fork itself, the parent's stack is that of some earlier time. */
static bool is_stale(struct forks *forks, const struct thread *parent, const struct chunk *chunk,
                     int64_t fork)
{
    if (losses_have_hit(forks->losses, parent))
        return true;
    g_auto(Absence) absence = absence_find(forks->progress, parent, chunk->stream, fork);
    return absence.before.last_dated < fork &&
           absence_hides_calls(&absence, chunk->origin.buffer.at, &(enum gap_reason){0});
}

static void inherit(struct forks *forks, const struct thread *child, const struct chunk *chunk)
{
    if (!progress_of_thread(forks->progress, child->parent).has_run)
        return;
    struct thread_forks *parent = forks_of_thread(forks, child->parent);
    if (parent->last_change < child->born && !is_stale(forks, child->parent, chunk, child->born))
        post_fork(forks, child->parent, child->born);
    for (guint i = 0; parent->points && i < parent->points->len; i++) {
        const struct fork_point *point = &g_array_index(parent->points, struct fork_point, i);
        if (point->position != child->born)
            continue;
        step_output_post(&forks->output, child,
                         (struct step){.type = STEP_INHERIT,
                                       .fork_stack = g_atomic_rc_box_acquire(point->fork_stack)});
        remove_point(parent, i);
        return;
    }
}

bool forks_may_inherit(const struct forks *forks, const struct thread *thread)
{
    struct thread_progress own = progress_of_thread(forks->progress, thread);
    return !own.has_run && !own.knows_of_loss && thread->parent && thread->pid == thread->tid;
}

void forks_precede_execution(struct forks *forks, const struct chunk *chunk,
                             const struct flow_slice *execution)
{
    if (!chunk->origin.clock)
        return;
    struct thread_view view = execution->view;
    struct thread_forks *own = forks_of_thread(forks, view.thread);
    if (progress_of_thread(forks->progress, view.thread).has_run && view.since > own->last_change)
        post_fork(forks, view.thread, view.since);
    own->last_change = MAX(own->last_change, view.since);
    if (forks_may_inherit(forks, view.thread))
        inherit(forks, view.thread, chunk);
}
