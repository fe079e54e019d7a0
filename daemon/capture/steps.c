#include "daemon/capture/steps.h"

/* A replay job gives way to other threads and captures after about this many words. */
enum {
    JOB_WORDS = 32 * 1024,
    /* After this many, it leaves another worker's flow to that worker. */
    SHORT_JOB_WORDS = 1024,
};

static bool must_wait(const GList *link)
{
    const struct step *step = link ? &((const struct queued_step *)link->data)->step : NULL;
    return step && step->type == STEP_INHERIT && !step->fork_stack->is_ready;
}

void steps_make_ready(struct capture *capture, struct thread_queue *queue)
{
    if (queue->is_scheduled || queue->awaits_parent)
        return;
    if (must_wait(queue->steps.head)) {
        queue->awaits_parent = true;
        g_ptr_array_add(capture->waiting_children, queue);
        return;
    }
    queue->is_scheduled = true;
    g_queue_push_tail_link(&capture->ready_queues, &queue->ready_link);
}

void steps_wake_children(struct capture *capture)
{
    for (guint i = capture->waiting_children->len; i-- > 0;) {
        struct thread_queue *queue = capture->waiting_children->pdata[i];
        if (must_wait(queue->steps.head))
            continue;
        g_ptr_array_remove_index_fast(capture->waiting_children, i);
        queue->awaits_parent = false;
        steps_make_ready(capture, queue);
    }
}

void steps_post(struct capture *capture, struct thread_queue *queue, const struct step *step,
                struct chunk *held)
{
    struct queued_step *queued = g_new(struct queued_step, 1);
    *queued = (struct queued_step){*step, held, {.data = queued}};
    if (held)
        held->holders++;
    g_queue_push_tail_link(&queue->steps, &queued->link);
    capture->queued_steps++;
    if (queue->number == 0)
        queue->number = ++capture->numbered_queues;
    queue->has_ended = step->type == STEP_END;
    steps_make_ready(capture, queue);
}

void steps_post_end(struct capture *capture, struct thread_queue *queue)
{
    if (!queue->has_ended)
        steps_post(capture, queue,
                   &(struct step){.type = STEP_END, .freezes = capture->setup.settings.keeps_small},
                   NULL);
}

GQueue steps_take(struct thread_queue *queue)
{
    GQueue steps = G_QUEUE_INIT;
    for (size_t words = 0;
         words < JOB_WORDS && queue->steps.head && !must_wait(queue->steps.head);) {
        if (words >= SHORT_JOB_WORDS && queued_step_is_anothers(queue->steps.head->data))
            break;
        GList *link = g_queue_pop_head_link(&queue->steps);
        const struct step *step = &((struct queued_step *)link->data)->step;
        words += step->type == STEP_EXECUTION
                     ? step->slice.execution.end - step->slice.execution.first
                     : 1;
        g_queue_push_tail_link(&steps, link);
    }
    return steps;
}
