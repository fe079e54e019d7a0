#include "daemon/pass/thread_queues.h"

#include "daemon/base/lock.h"
#include "daemon/pass/thread_table.h"

enum {
    /* A job gives way to other threads and captures after about this many words of flow. */
    JOB_WORDS = 32 * 1024,
    /* After this many, it leaves another worker's flow to that worker. */
    SHORT_JOB_WORDS = 1024,
    /* How many ready threads a worker looks at to find its own flow. */
    MAX_PASSED_OVER = 16,
};

struct queued_step {
    struct step step;
    struct queued_chunk *source; /* which it holds; or NULL */
    GList link;
};

struct thread_queue {
    /* These never change. */
    const struct thread *thread;
    bool is_merged;
    struct thread_names merged_names;

    /* A job or a query holds the lock while it uses the replayer. */
    pthread_mutex_t replay_lock;
    struct replayer *replayer;

    uint64_t number; /* `track` in the interface file: from 1, in the order of their first steps */
    GQueue steps;
    bool has_ended;    /* STEP_END was the last thing posted */
    bool is_scheduled; /* it is ready, or being replayed */
    GList ready_link;
    bool awaits_parent; /* it is among the waiting children */
    struct unwound *last_sample;

    /* The replayer's figures, as of the end of its last job. */
    uint64_t instructions;
    uint64_t overflows;
    uint64_t refusals;
    bool owes_notice;
};

struct thread_queues {
    struct stream_queues *streams;
    struct pass_counts *counts;
    struct machine *machine;
    uint32_t stack_depth;

    GPtrArray *by_thread; /* a thread table */
    GPtrArray *merged;
    GQueue ready;
    /* Forked threads that cannot start until their parents have been replayed up to the fork. */
    GPtrArray *waiting_children;
    size_t queued_steps;
    uint64_t last_number;
    unsigned owing_notice; /* how many threads */
};

static struct thread_queue *queue_new(const struct thread_queues *threads,
                                      const struct thread *thread)
{
    struct thread_queue *queue = g_new0(struct thread_queue, 1);
    queue->thread = thread;
    pthread_mutex_init(&queue->replay_lock, NULL);
    queue->replayer = replayer_new(thread, machine_budget(threads->machine), threads->stack_depth);
    queue->ready_link.data = queue;
    return queue;
}

static void free_step(struct thread_queues *threads, struct queued_step *queued)
{
    if (queued->source)
        stream_queues_release(threads->streams, queued->source);
    step_clear(&queued->step);
    g_free(queued);
    threads->queued_steps--;
}

static void queue_free(struct thread_queues *threads, struct thread_queue *queue)
{
    if (!queue)
        return;
    for (GList *link = NULL; (link = g_queue_pop_head_link(&queue->steps));)
        free_step(threads, link->data);
    g_clear_pointer(&queue->last_sample, unwound_release);
    replayer_free(queue->replayer);
    g_free(queue);
}

struct thread_queues *thread_queues_new(struct stream_queues *streams, struct pass_counts *counts,
                                        struct machine *machine, uint32_t stack_depth)
{
    struct thread_queues *threads = g_new(struct thread_queues, 1);
    *threads = (struct thread_queues){
        .streams = streams,
        .counts = counts,
        .machine = machine,
        .stack_depth = stack_depth,
        .by_thread = g_ptr_array_new(),
        .merged = g_ptr_array_new(),
        .waiting_children = g_ptr_array_new(),
    };
    return threads;
}

static void free_queues(struct thread_queues *threads, GPtrArray *queues)
{
    for (guint i = 0; i < queues->len; i++)
        queue_free(threads, queues->pdata[i]);
    g_ptr_array_unref(queues);
}

void thread_queues_free(struct thread_queues *threads)
{
    free_queues(threads, threads->by_thread);
    free_queues(threads, threads->merged);
    g_ptr_array_unref(threads->waiting_children);
    g_free(threads);
}

struct thread_queue *thread_queues_find(const struct thread_queues *threads,
                                        const struct thread *thread)
{
    return thread_table_find(threads->by_thread, thread);
}

static struct thread_queue *find_or_add(struct thread_queues *threads, const struct thread *thread)
{
    return thread_queues_find(threads, thread)
               ?: thread_table_add(threads->by_thread, thread, queue_new(threads, thread));
}

static const struct queued_step *next_step(const struct thread_queue *queue)
{
    return queue->steps.head ? queue->steps.head->data : NULL;
}

static bool next_awaits_parent(const struct thread_queue *queue)
{
    const struct queued_step *next = next_step(queue);
    return next && next->step.type == STEP_INHERIT && !next->step.fork_stack->is_ready;
}

/* Whether its next flow was decoded by a worker other than the caller. */
static bool next_is_anothers(const struct thread_queue *queue)
{
    const struct queued_step *next = next_step(queue);
    return next && next->source && !pthread_equal(next->source->worker, pthread_self());
}

static void make_ready(struct thread_queues *threads, struct thread_queue *queue)
{
    if (queue->is_scheduled || queue->awaits_parent)
        return;
    if (next_awaits_parent(queue)) {
        queue->awaits_parent = true;
        g_ptr_array_add(threads->waiting_children, queue);
        return;
    }
    queue->is_scheduled = true;
    g_queue_push_tail_link(&threads->ready, &queue->ready_link);
}

static void wake_children(struct thread_queues *threads)
{
    for (guint i = threads->waiting_children->len; i-- > 0;) {
        struct thread_queue *queue = threads->waiting_children->pdata[i];
        if (next_awaits_parent(queue))
            continue;
        g_ptr_array_remove_index_fast(threads->waiting_children, i);
        queue->awaits_parent = false;
        make_ready(threads, queue);
    }
}

static void add_step(struct thread_queues *threads, struct thread_queue *queue,
                     const struct step *step, struct queued_chunk *source)
{
    struct queued_step *queued = g_new(struct queued_step, 1);
    *queued = (struct queued_step){*step, source, {.data = queued}};
    if (source)
        queued_chunk_hold(source);
    g_queue_push_tail_link(&queue->steps, &queued->link);
    threads->queued_steps++;
    queue->has_ended = step->type == STEP_END;
    make_ready(threads, queue);
}

void thread_queues_post(struct thread_queues *threads, const struct thread *thread,
                        const struct step *step, struct queued_chunk *source)
{
    struct thread_queue *queue = find_or_add(threads, thread);
    if (queue->number == 0)
        queue->number = ++threads->last_number;
    add_step(threads, queue, step, source);
}

void thread_queues_note_sample(struct thread_queues *threads, struct unwound *sample)
{
    struct thread_queue *queue = find_or_add(threads, sample->view.thread);
    g_clear_pointer(&queue->last_sample, unwound_release);
    queue->last_sample = g_atomic_rc_box_acquire(sample);
}

void thread_queues_end(struct thread_queues *threads, struct thread_queue *queue)
{
    if (!queue->has_ended)
        add_step(threads, queue, &(struct step){.type = STEP_END, .freezes = true}, NULL);
}

void thread_queues_end_all(struct thread_queues *threads)
{
    for (guint i = 0; i < threads->by_thread->len; i++) {
        if (threads->by_thread->pdata[i])
            thread_queues_end(threads, threads->by_thread->pdata[i]);
    }
}

size_t thread_queues_count_steps(const struct thread_queues *threads)
{
    return threads->queued_steps;
}

guint thread_queues_count_ready(const struct thread_queues *threads)
{
    return threads->ready.length;
}

static void send_notices_of(struct thread_queues *threads, const GPtrArray *queues)
{
    for (guint i = 0; threads->owing_notice > 0 && i < queues->len; i++) {
        struct thread_queue *queue = queues->pdata[i];
        if (queue && queue->owes_notice)
            make_ready(threads, queue);
    }
}

void thread_queues_send_notices(struct thread_queues *threads)
{
    send_notices_of(threads, threads->by_thread);
    send_notices_of(threads, threads->merged);
}

struct thread_queue *thread_queues_choose(const struct thread_queues *threads, bool only_own)
{
    const GList *link = threads->ready.head;
    for (unsigned i = 0; link && i < MAX_PASSED_OVER; link = link->next, i++) {
        if (!next_is_anothers(link->data))
            return link->data;
    }
    return only_own && !link ? NULL : g_queue_peek_head((GQueue *)&threads->ready);
}

struct replay_job thread_queues_begin_job(struct thread_queues *threads, struct thread_queue *queue)
{
    struct replay_job job = {.queue = queue};
    g_queue_unlink(&threads->ready, &queue->ready_link);
    for (size_t words = 0; words < JOB_WORDS && next_step(queue) && !next_awaits_parent(queue);) {
        if (words >= SHORT_JOB_WORDS && next_is_anothers(queue))
            break;
        const struct step *step = &next_step(queue)->step;
        words += step->type == STEP_EXECUTION
                     ? step->slice.execution.end - step->slice.execution.first
                     : 1;
        g_queue_push_tail_link(&job.steps, g_queue_pop_head_link(&queue->steps));
    }
    job.number = queue->number;
    return job;
}

void replay_job_run(struct replay_job *job, struct subscriber_set subscriber_set)
{
    WITH_MUTEX(&job->queue->replay_lock);
    struct replayer *replayer = job->queue->replayer;
    subscriber_set.track = job->number;
    replayer_attach(replayer, &subscriber_set);
    for (const GList *link = job->steps.head; link; link = link->next, job->steps_done++) {
        if (!replayer_step(replayer, &((struct queued_step *)link->data)->step))
            break;
    }
    replayer_detach(replayer);
    job->overflows = replayer->state.stack.overflows;
    job->refusals = replayer->graph.refusals;
    job->instructions = replayer->state.instructions;
    job->time = thread_state_time(&replayer->state);
    job->owes_notice = sampler_owes_notice(&replayer->sampler);
    for (size_t i = 0; i < G_N_ELEMENTS(job->drop_gaps); i++) {
        job->drop_gaps[i] = replayer->sampler.new_drop_gaps[i];
        replayer->sampler.new_drop_gaps[i] = 0;
    }
}

static void count_job(struct thread_queues *threads, const struct replay_job *job)
{
    struct thread_queue *queue = job->queue;
    struct pass_counts *counts = threads->counts;
    counts->gaps[GAP_OVERLOAD] += job->drop_gaps[0];
    counts->gaps[GAP_SLOW_SUBSCRIBER] += job->drop_gaps[1];
    if (job->instructions > queue->instructions)
        counts->span.last = MAX(counts->span.last, job->time);
    pass_counts_add_limit(counts, LIMIT_STACK_DEPTH, job->overflows - queue->overflows);
    pass_counts_add_limit(counts, LIMIT_PROFILE_BYTES, job->refusals - queue->refusals);
    threads->owing_notice += job->owes_notice - queue->owes_notice;
    queue->owes_notice = job->owes_notice;
    queue->instructions = job->instructions;
    queue->overflows = job->overflows;
    queue->refusals = job->refusals;
}

void thread_queues_end_job(struct thread_queues *threads, struct replay_job *job)
{
    struct thread_queue *queue = job->queue;
    for (guint i = 0; i < job->steps_done; i++)
        free_step(threads, g_queue_pop_head_link(&job->steps)->data);
    while (job->steps.tail)
        g_queue_push_head_link(&queue->steps, g_queue_pop_tail_link(&job->steps));
    count_job(threads, job);
    queue->is_scheduled = false;
    if (queue->steps.length > 0)
        make_ready(threads, queue);
    wake_children(threads);
}

struct thread_queue *thread_queues_add_merged(struct thread_queues *threads,
                                              struct thread_names names)
{
    static const struct thread nobody = {.pid = NO_ID, .tid = NO_ID, .cpu = NO_ID};
    struct thread_queue *queue = queue_new(threads, &nobody);
    queue->is_merged = true;
    queue->merged_names = names;
    queue->replayer->state.comm = names.comm;
    g_ptr_array_add(threads->merged, queue);
    return queue;
}

bool thread_queue_is_busy(const struct thread_queue *queue)
{
    return queue->is_scheduled || queue->steps.length > 0;
}

bool thread_queue_has_results(const struct thread_queue *queue)
{
    return queue->instructions > 0 || queue->owes_notice;
}

/* No job or query has either queue, so their replayers need no lock. */
void thread_queues_merge(struct thread_queues *threads, struct thread_queue *queue,
                         struct thread_queue *into)
{
    struct replayer *from = queue->replayer;
    struct replayer *to = into->replayer;
    if (!from->frozen)
        from->frozen = frozen_new(&from->graph);
    if (to->frozen)
        frozen_add_to(to->frozen, &to->graph, false);
    g_clear_pointer(&to->frozen, frozen_free);
    frozen_add_to(from->frozen, &to->graph, true);
    pass_counts_add_limit(threads->counts, LIMIT_PROFILE_BYTES,
                          to->graph.refusals - into->refusals);
    into->refusals = to->graph.refusals;
    into->instructions += queue->instructions;
    to->state.instructions = into->instructions;
    sampler_pass_notices(&from->sampler, &to->sampler);
    threads->owing_notice -= queue->owes_notice && into->owes_notice;
    into->owes_notice |= queue->owes_notice;
}

void thread_queue_freeze(struct thread_queue *merged)
{
    struct graph *graph = &merged->replayer->graph;
    struct graph old = *graph;
    merged->replayer->frozen = frozen_new(graph);
    graph_init(graph, old.budget, old.max_depth);
    graph->refusals = old.refusals;
    graph_clear(&old);
}

void thread_queues_remove(struct thread_queues *threads, struct thread_queue *queue)
{
    queue_free(threads, thread_table_take(threads->by_thread, queue->thread));
}

static int compare_listed(const void *left, const void *right)
{
    const struct thread *a = ((const struct listed_thread *)left)->thread;
    const struct thread *b = ((const struct listed_thread *)right)->thread;
    if (a->tid != b->tid)
        return a->tid < b->tid ? -1 : 1;
    if (a->cpu != b->cpu)
        return a->cpu < b->cpu ? -1 : 1;
    return (a->born > b->born) - (a->born < b->born);
}

static void clear_listed(void *listed)
{
    g_clear_pointer(&((struct listed_thread *)listed)->last_sample, unwound_release);
}

static void list_queue(const struct thread_queues *threads, struct thread_queue *queue,
                       GArray *list)
{
    struct listed_thread listed = {
        .thread = queue->thread,
        .names = queue->is_merged ? queue->merged_names
                                  : machine_last_names(threads->machine, queue->thread),
        .instructions = queue->instructions,
        .last_sample = queue->last_sample ? g_atomic_rc_box_acquire(queue->last_sample) : NULL,
        .queue = queue,
    };
    g_array_append_val(list, listed);
}

GArray *thread_queues_list(const struct thread_queues *threads)
{
    GArray *list = g_array_new(false, false, sizeof(struct listed_thread));
    g_array_set_clear_func(list, clear_listed);
    for (guint i = 0; i < threads->by_thread->len; i++) {
        struct thread_queue *queue = threads->by_thread->pdata[i];
        if (queue && (queue->instructions > 0 || queue->last_sample))
            list_queue(threads, queue, list);
    }
    g_array_sort(list, compare_listed);
    for (guint i = 0; i < threads->merged->len; i++)
        list_queue(threads, threads->merged->pdata[i], list);
    return list;
}

size_t thread_queues_count(const struct thread_queues *threads)
{
    return threads->by_thread->len + threads->merged->len;
}

const struct replayer *thread_queue_lock(struct thread_queue *queue)
{
    pthread_mutex_lock(&queue->replay_lock);
    return queue->replayer;
}

void thread_queue_unlock(struct thread_queue *queue)
{
    pthread_mutex_unlock(&queue->replay_lock);
}
