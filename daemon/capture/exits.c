#include "daemon/capture/exits.h"

#include "daemon/capture/steps.h"

enum {
    /* A thread runs on in the kernel after its exit record. */
    LAST_BREATH_NS = 200 * 1000 * 1000,
    /* Other merged tracks are frozen, and thawed for each thread that is added to them. */
    MAX_GROWING_MERGED = 256,
};

static guint hash_names(const void *queue)
{
    struct thread_names names = ((const struct thread_queue *)queue)->merged_names;
    return g_direct_hash(names.comm) * 31 + g_direct_hash(names.service);
}

static gboolean have_same_names(const void *one, const void *other)
{
    struct thread_names a = ((const struct thread_queue *)one)->merged_names;
    struct thread_names b = ((const struct thread_queue *)other)->merged_names;
    return a.comm == b.comm && a.service == b.service;
}

GHashTable *exits_new_merged_set(void)
{
    return g_hash_table_new(hash_names, have_same_names);
}

static struct thread_queue *merged_queue(struct capture *capture, struct thread_names names)
{
    static const struct thread nobody = {.pid = NO_ID, .tid = NO_ID, .cpu = NO_ID};
    static const struct name rest = {"[merged]", "[merged]", sizeof "[merged]" - 1};
    struct thread_queue *queue = g_hash_table_lookup(capture->merged_by_names,
                                                     &(struct thread_queue){.merged_names = names});
    if (queue)
        return queue;
    if (names.comm != &rest &&
        capture->merged_queues->len >= capture->setup.settings.exited_names) {
        limits_add(&capture->limits, LIMIT_EXITED_NAMES, 1);
        return merged_queue(capture, (struct thread_names){&rest, &rest});
    }
    queue = thread_queue_new(capture, &nobody);
    queue->is_merged = true;
    queue->merged_names = names;
    queue->replayer->state.comm = names.comm;
    g_ptr_array_add(capture->merged_queues, queue);
    g_hash_table_add(capture->merged_by_names, queue);
    return queue;
}

static void freeze_least_recent(GQueue *growing)
{
    const struct thread_queue *queue = g_queue_peek_head(growing);
    if (growing->length <= MAX_GROWING_MERGED || queue->is_scheduled)
        return;
    g_queue_pop_head(growing);
    struct graph *graph = &queue->replayer->graph;
    struct graph old = *graph;
    queue->replayer->frozen = frozen_new(graph);
    graph_init(graph, old.budget, old.max_depth);
    graph->refusals = old.refusals;
    graph_clear(&old);
}

static void make_room_to_grow(struct capture *capture, struct thread_queue *merged)
{
    struct replayer *replayer = merged->replayer;
    if (replayer->frozen)
        frozen_add_to(replayer->frozen, &replayer->graph, false);
    g_clear_pointer(&replayer->frozen, frozen_free);
    g_queue_remove(&capture->growing_merged, merged);
    g_queue_push_tail(&capture->growing_merged, merged);
    freeze_least_recent(&capture->growing_merged);
}

/* Nothing else may be using either track, so neither needs its lock. */
static void merge(struct capture *capture, struct thread_queue *queue, struct thread_queue *into)
{
    struct replayer *replayer = queue->replayer;
    if (!replayer->frozen)
        replayer->frozen = frozen_new(&replayer->graph);
    make_room_to_grow(capture, into);
    frozen_add_to(replayer->frozen, &into->replayer->graph, true);
    limits_add(&capture->limits, LIMIT_PROFILE_BYTES,
               into->replayer->graph.refusals - into->refusals);
    into->refusals = into->replayer->graph.refusals;
    into->instructions += queue->instructions;
    into->replayer->state.instructions = into->instructions;
    sampler_pass_notices(&replayer->sampler, &into->replayer->sampler);
    capture->queues_owing_notice -= queue->owes_notice && into->owes_notice;
    into->owes_notice |= queue->owes_notice;
    limits_add(&capture->limits, LIMIT_EXITED_THREADS, 1);
}

static void free_thread(struct capture *capture, const struct thread *thread)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream_progress *progress = &capture_stream(capture, i)->progress;
        if (progress->last.thread == thread)
            progress->last = (struct thread_view){0};
        if (progress->gap.view.thread == thread)
            progress->has_gap = false;
    }
    struct thread_queue *queue = capture_find_queue(capture, thread);
    if (queue) {
        capture->queues->pdata[thread->index] = NULL;
        thread_queue_free(capture, queue);
    }
    machine_free_thread(capture->machine, thread);
}

static bool is_in_use(const struct capture *capture, const struct thread_queue *queue)
{
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream_progress *progress = &capture_stream(capture, i)->progress;
        if (progress->flowing && progress->last.thread == queue->thread)
            return true;
    }
    return queue->is_scheduled || queue->steps.length > 0;
}

static bool must_keep_all(const struct capture *capture)
{
    for (guint i = 0; i < capture->subscribers->len; i++) {
        if (((struct subscriber *)capture->subscribers->pdata[i])->observes != OBSERVES_NOTHING)
            return true;
    }
    return capture->readers > 0 || capture->closed;
}

void exits_advance(struct capture *capture, int64_t position)
{
    if (!capture->setup.settings.keeps_small || capture->closed)
        return;
    g_autoptr(GPtrArray) threads = g_ptr_array_new();
    machine_take_exited(capture->machine, position - (capture->setup.timed ? LAST_BREATH_NS : 0),
                        threads);
    for (guint i = 0; i < threads->len; i++) {
        struct thread_queue *queue = capture_find_queue(capture, threads->pdata[i]);
        if (queue) {
            steps_post_end(capture, queue);
            g_queue_push_tail(&capture->exited_queues, queue);
        } else {
            free_thread(capture, threads->pdata[i]);
        }
    }
}

void exits_merge_oldest(struct capture *capture)
{
    GQueue *exited = &capture->exited_queues;
    size_t limit = capture->setup.settings.exited_threads;
    if (exited->length <= limit || must_keep_all(capture))
        return;
    for (guint excess = exited->length - (guint)limit; excess > 0; excess--) {
        struct thread_queue *queue = g_queue_pop_head(exited);
        struct thread_queue *into = NULL;
        if (queue->instructions > 0 || queue->owes_notice)
            into = merged_queue(capture, machine_last_names(capture->machine, queue->thread));
        if (is_in_use(capture, queue) || (into && into->is_scheduled)) {
            g_queue_push_tail(exited, queue);
            continue;
        }
        if (into)
            merge(capture, queue, into);
        free_thread(capture, queue->thread);
    }
}
