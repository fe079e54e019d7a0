#include "daemon/pass/queues/thread_queues.h"

#include "daemon/base/lock.h"
#include "daemon/pass/queues/thread_table.h"

enum {
    /* A job gives way to other threads and captures after about this many words of flow. */
    JOB_WORDS = 32 * 1024,
    /* After this many, it leaves another worker's flow to that worker. */
    SHORT_JOB_WORDS = 1024,
    /* How many ready threads a worker looks at to find its own flow. */
    MAX_PASSED_OVER = 16,
    /* A thread is idle once others have replayed a word for this many bytes of its call graph. */
    BYTES_PER_IDLE_WORD = 4,
    MAX_IDLE_DOUBLINGS = 24,
};

struct queued_step {
    struct step step;
    struct queued_chunk *source; /* which it holds; or NULL */
    struct flow_counts counts;   /* of what it has run within the pass's scope, if that has one */
    GList link;
};

struct thread_queue {
    /* These never change. */
    const struct thread *thread;
    bool is_merged;
    struct thread_names merged_names;

    /* A job or a query holds the lock while it uses the replayer. */
    struct mutex replay_lock;
    struct replayer *replayer;  /* NULL until a job needs it, if it has a `start` */
    struct saved_replay *start; /* never changes; or NULL */

    uint64_t number;
    GQueue steps;
    bool has_exited;
    bool has_ended;    /* STEP_END was the last thing posted */
    bool is_scheduled; /* it is ready, or being replayed */
    GList ready_link;
    bool awaits_parent; /* it is among the waiting children */
    struct unwound *last_sample;

    uint64_t active_at;      /* the pass's count of words, when it last had steps */
    unsigned idle_doublings; /* freezing it has been in vain this often */
    bool is_to_freeze;
    GList unfrozen_link; /* its `data` is NULL unless it is listed */

    struct replay_totals totals; /* the replayer's, as of its last job or merge */
};

struct thread_queues {
    struct stream_queues *streams;
    struct pass_counts *counts;
    struct machine *machine;
    struct links *links;
    struct block_cache *saved_blocks;
    const struct pass_settings *settings;

    GPtrArray *by_thread; /* a thread table */
    GPtrArray *merged;
    GQueue ready;
    /* Forked threads that cannot start until their parents have been replayed up to the fork. */
    GPtrArray *waiting_children;
    size_t queued_steps;
    uint64_t replayed_words;
    GQueue unfrozen; /* the threads that are large enough to be worth freezing */
    size_t exited_bytes;
    GPtrArray *merging; /* the merged queues that have been given counts, and need a job for that */
    uint64_t last_number;
    unsigned owing_notice; /* how many threads */
};

static void make_replayer(const struct thread_queues *threads, struct thread_queue *queue)
{
    const struct pass_settings *settings = threads->settings;
    queue->replayer = replayer_new(queue->thread, threads->links, settings->stack_depth);
    if (queue->start)
        replayer_restore(queue->replayer, queue->start, threads->saved_blocks);
    if (settings->has_scope && !queue->is_merged)
        replayer_set_scope(queue->replayer, &settings->scope);
}

static struct thread_queue *queue_new(const struct thread *thread)
{
    struct thread_queue *queue = g_new0(struct thread_queue, 1);
    queue->thread = thread;
    queue->replay_lock = MUTEX_OF(LOCK_THREAD);
    queue->ready_link.data = queue;
    return queue;
}

static void free_step(struct thread_queues *threads, struct queued_step *queued)
{
    if (queued->source) {
        flow_counts_add(&queued->source->queue->counts, queued->counts);
        stream_queues_release(threads->streams, queued->source);
    }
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
    if (queue->unfrozen_link.data)
        g_queue_unlink(&threads->unfrozen, &queue->unfrozen_link);
    g_clear_pointer(&queue->last_sample, unwound_release);
    g_clear_pointer(&queue->replayer, replayer_free);
    g_clear_pointer(&queue->start, saved_replay_release);
    if (!queue->is_merged)
        machine_release_thread(threads->machine, queue->thread);
    g_free(queue);
}

struct thread_queues *thread_queues_new(struct stream_queues *streams, struct pass_counts *counts,
                                        struct store *store, const struct pass_settings *settings)
{
    struct machine *machine = store_machine(store);
    struct thread_queues *threads = g_new(struct thread_queues, 1);
    *threads = (struct thread_queues){
        .streams = streams,
        .counts = counts,
        .machine = machine,
        .links = links_new(machine_budget(machine)),
        .saved_blocks = store_saved_blocks(store),
        .settings = settings,
        .by_thread = g_ptr_array_new(),
        .merged = g_ptr_array_new(),
        .waiting_children = g_ptr_array_new(),
        .merging = g_ptr_array_new(),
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
    g_ptr_array_unref(threads->merging);
    links_free(threads->links);
    g_free(threads);
}

struct links *thread_queues_links(const struct thread_queues *threads)
{
    return threads->links;
}

struct thread_queue *thread_queues_find(const struct thread_queues *threads,
                                        const struct thread *thread)
{
    return thread_table_find(threads->by_thread, thread);
}

static struct thread_queue *add_queue(struct thread_queues *threads, const struct thread *thread)
{
    return thread_table_add(threads->by_thread, thread, queue_new(machine_retain_thread(thread)));
}

static struct thread_queue *find_or_add(struct thread_queues *threads, const struct thread *thread)
{
    struct thread_queue *queue = thread_queues_find(threads, thread);
    if (!queue)
        make_replayer(threads, queue = add_queue(threads, thread));
    return queue;
}

void thread_queues_resume(struct thread_queues *threads, const struct thread *thread,
                          struct saved_replay *saved, uint64_t number)
{
    struct thread_queue *queue = add_queue(threads, thread);
    queue->start = g_atomic_rc_box_acquire(saved);
    queue->number = number;
    queue->has_ended = true; /* it has nothing to end */
    queue->totals.has_stack = saved->last_stack.chain != NULL;
}

uint64_t thread_queues_last_number(const struct thread_queues *threads)
{
    return threads->last_number;
}

void thread_queues_number_after(struct thread_queues *threads, uint64_t last_number)
{
    threads->last_number = last_number;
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
    *queued = (struct queued_step){*step, source, .link.data = queued};
    if (source)
        queued_chunk_hold(source);
    g_queue_push_tail_link(&queue->steps, &queued->link);
    threads->queued_steps++;
    if (step->type != STEP_SAVE)
        queue->has_ended = step->type == STEP_END;
    make_ready(threads, queue);
}

void thread_queues_post(struct thread_queues *threads, const struct thread *thread,
                        const struct step *step, struct queued_chunk *source)
{
    struct thread_queue *queue = find_or_add(threads, thread);
    if (queue->number == 0 && step->type != STEP_SAVE)
        queue->number = ++threads->last_number;
    add_step(threads, queue, step, source);
}

void thread_queues_note_sample(struct thread_queues *threads, struct unwound *sample)
{
    if (sample->position > pass_settings_end(threads->settings))
        return;
    struct thread_queue *queue = find_or_add(threads, sample->view.thread);
    g_clear_pointer(&queue->last_sample, unwound_release);
    queue->last_sample = g_atomic_rc_box_acquire(sample);
}

static void end(struct thread_queues *threads, struct thread_queue *queue)
{
    if (!queue->has_ended)
        add_step(threads, queue, &(struct step){.type = STEP_END}, NULL);
}

bool thread_queues_note_exit(struct thread_queues *threads, struct thread_queue *queue)
{
    bool is_news = !queue->has_exited;
    threads->exited_bytes += is_news ? queue->totals.frozen_size : 0;
    queue->has_exited = true;
    end(threads, queue);
    return is_news;
}

size_t thread_queues_exited_bytes(const struct thread_queues *threads)
{
    return threads->exited_bytes;
}

void thread_queues_end_all(struct thread_queues *threads)
{
    for (guint i = 0; i < threads->by_thread->len; i++) {
        if (threads->by_thread->pdata[i])
            end(threads, threads->by_thread->pdata[i]);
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
        if (queue && queue->totals.has_unreported_drops)
            make_ready(threads, queue);
    }
}

void thread_queues_send_notices(struct thread_queues *threads)
{
    send_notices_of(threads, threads->by_thread);
    send_notices_of(threads, threads->merged);
}

static void shrink_largest_of(struct thread_queues *threads, const GPtrArray *queues, uint64_t room)
{
    for (guint i = 0; i < queues->len; i++) {
        struct thread_queue *queue = queues->pdata[i];
        if (queue && queue->totals.reducible_size > room)
            make_ready(threads, queue);
    }
}

void thread_queues_shrink_largest(struct thread_queues *threads)
{
    uint64_t room = budget_room(machine_budget(threads->machine), RESOURCE_PROFILE_BYTES);
    shrink_largest_of(threads, threads->by_thread, room);
    shrink_largest_of(threads, threads->merged, room);
}

static size_t profile_bytes_of(const GPtrArray *queues)
{
    size_t bytes = 0;
    for (guint i = 0; i < queues->len; i++) {
        const struct thread_queue *queue = queues->pdata[i];
        bytes += queue ? queue->totals.size : 0;
    }
    return bytes;
}

size_t thread_queues_profile_bytes(const struct thread_queues *threads)
{
    return profile_bytes_of(threads->by_thread) + profile_bytes_of(threads->merged) +
           links_size(threads->links);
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

uint64_t thread_queue_number(const struct thread_queue *queue)
{
    return queue->number;
}

struct replay_job thread_queues_begin_job(struct thread_queues *threads, struct thread_queue *queue)
{
    struct replay_job job = {threads, .queue = queue};
    g_queue_unlink(&threads->ready, &queue->ready_link);
    size_t words = 0;
    while (words < JOB_WORDS && next_step(queue) && !next_awaits_parent(queue)) {
        if (words >= SHORT_JOB_WORDS && next_is_anothers(queue))
            break;
        const struct step *step = &next_step(queue)->step;
        words += step->type == STEP_EXECUTION
                     ? step->slice.execution.end - step->slice.execution.first
                     : 1;
        g_queue_push_tail_link(&job.steps, g_queue_pop_head_link(&queue->steps));
    }
    threads->replayed_words += words;
    job.freezes = queue->is_to_freeze && words == 0;
    queue->is_to_freeze = false;
    return job;
}

static bool take_step(struct replayer *replayer, struct queued_step *queued, bool has_scope)
{
    if (!has_scope)
        return replayer_step(replayer, &queued->step);
    struct flow_counts before = replayer_scope_counts(replayer);
    bool is_done = replayer_step(replayer, &queued->step);
    flow_counts_add(&queued->counts, flow_counts_since(replayer_scope_counts(replayer), before));
    return is_done;
}

void replay_job_run(struct replay_job *job, const struct replay_consumers *consumers)
{
    WITH_MUTEX(&job->queue->replay_lock);
    if (!job->queue->replayer)
        make_replayer(job->threads, job->queue);
    struct replayer *replayer = job->queue->replayer;
    replayer_attach(replayer, consumers);
    for (const GList *link = job->steps.head; link; link = link->next, job->steps_done++) {
        if (!take_step(replayer, link->data, job->threads->settings->has_scope))
            break;
    }
    replayer_detach(replayer);
    if (job->freezes)
        replayer_freeze(replayer);
    job->totals = replayer_totals(replayer);
}

/* Adds what is new in the totals to the pass's counts. */
static void set_totals(struct thread_queues *threads, struct thread_queue *queue,
                       struct replay_totals now)
{
    struct pass_counts *counts = threads->counts;
    const struct replay_totals *before = &queue->totals;
    counts->gaps[GAP_OVERLOAD] += now.overload_gaps - before->overload_gaps;
    counts->gaps[GAP_SLOW_SUBSCRIBER] += now.slow_subscriber_gaps - before->slow_subscriber_gaps;
    if (now.instructions > before->instructions)
        counts->span.last =
            MAX(counts->span.last, MIN(now.time, pass_settings_end(threads->settings)));
    pass_counts_add_limit(counts, LIMIT_STACK_DEPTH, now.stack_overflows - before->stack_overflows);
    pass_counts_add_limit(counts, LIMIT_PROFILE_BYTES,
                          now.refused_contexts - before->refused_contexts);
    threads->owing_notice += now.has_unreported_drops - before->has_unreported_drops;
    threads->exited_bytes += queue->has_exited ? now.frozen_size - before->frozen_size : 0;
    queue->totals = now;
}

/* Looks at a few threads in turn. */
static void freeze_idle_threads(struct thread_queues *threads)
{
    for (guint left = MIN(threads->unfrozen.length, 4); left > 0; left--) {
        GList *link = g_queue_pop_head_link(&threads->unfrozen);
        struct thread_queue *queue = link->data;
        uint64_t idle_words = queue->totals.reducible_size / BYTES_PER_IDLE_WORD;
        if (thread_queue_is_busy(queue) ||
            threads->replayed_words - queue->active_at < idle_words << queue->idle_doublings) {
            g_queue_push_tail_link(&threads->unfrozen, link);
            continue;
        }
        link->data = NULL;
        queue->idle_doublings += queue->idle_doublings < MAX_IDLE_DOUBLINGS;
        queue->is_to_freeze = queue->totals.frozen_size == 0;
        if (queue->is_to_freeze)
            make_ready(threads, queue);
    }
}

static void note_activity(struct thread_queues *threads, struct thread_queue *queue)
{
    queue->active_at = threads->replayed_words;
    if (queue->unfrozen_link.data || queue->totals.frozen_size > 0 ||
        queue->totals.reducible_size == 0)
        return;
    queue->unfrozen_link.data = queue;
    g_queue_push_tail_link(&threads->unfrozen, &queue->unfrozen_link);
}

void thread_queues_end_job(struct thread_queues *threads, struct replay_job *job)
{
    struct thread_queue *queue = job->queue;
    for (guint i = 0; i < job->steps_done; i++)
        free_step(threads, g_queue_pop_head_link(&job->steps)->data);
    while (job->steps.tail)
        g_queue_push_head_link(&queue->steps, g_queue_pop_tail_link(&job->steps));
    set_totals(threads, queue, job->totals);
    queue->is_scheduled = false;
    if (queue->steps.length > 0)
        make_ready(threads, queue);
    wake_children(threads);
    if (!job->freezes)
        note_activity(threads, queue);
    freeze_idle_threads(threads);
}

struct thread_queue *thread_queues_add_merged(struct thread_queues *threads,
                                              struct thread_names names)
{
    static const struct thread nobody = {.pid = NO_ID, .tid = NO_ID, .cpu = NO_ID};
    struct thread_queue *queue = queue_new(&nobody);
    queue->is_merged = true;
    make_replayer(threads, queue);
    queue->merged_names = names;

    g_ptr_array_add(threads->merged, queue);
    return queue;
}

bool thread_queue_is_busy(const struct thread_queue *queue)
{
    return queue->is_scheduled || queue->steps.length > 0;
}

bool thread_queue_has_results(const struct thread_queue *queue)
{
    return queue->totals.instructions > 0 || queue->totals.has_unreported_drops;
}

size_t thread_queue_exited_bytes(const struct thread_queue *queue)
{
    return queue->totals.frozen_size;
}

int64_t thread_queue_time(const struct thread_queue *queue)
{
    return queue->totals.instructions > 0 ? queue->totals.time : NO_TIME;
}

/* No job or query has either queue, so their replayers need no lock. */
void thread_queues_merge(struct thread_queues *threads, struct thread_queue *queue,
                         struct thread_queue *into)
{
    replayer_merge(into->replayer, queue->replayer, into->merged_names.comm);
    set_totals(threads, queue, replayer_totals(queue->replayer));
    set_totals(threads, into, replayer_totals(into->replayer));
    g_ptr_array_add(threads->merging, into);
}

void thread_queues_finish_merges(struct thread_queues *threads)
{
    for (guint i = 0; i < threads->merging->len; i++)
        make_ready(threads, threads->merging->pdata[i]);
    g_ptr_array_set_size(threads->merging, 0);
}

void thread_queues_remove(struct thread_queues *threads, struct thread_queue *queue)
{
    threads->exited_bytes -= queue->totals.frozen_size;
    queue_free(threads, thread_table_take(threads->by_thread, queue->thread));
}

void thread_queues_list_needs(const struct thread_queues *threads, GHashTable *flows,
                              GHashTable *dsos)
{
    for (guint i = 0; i < threads->by_thread->len; i++) {
        const struct thread_queue *queue = threads->by_thread->pdata[i];
        if (!queue || !queue->replayer)
            continue;
        g_hash_table_add(dsos, (void *)replayer_needed_dso(queue->replayer));
        for (const GList *link = queue->steps.head; link; link = link->next) {
            const struct flow *flow = ((const struct queued_step *)link->data)->step.flow;
            if (flow)
                g_hash_table_add(flows, (void *)flow);
        }
    }
}

static void forget_code_in(struct thread_queues *threads, const GPtrArray *queues, GHashTable *dsos,
                           const uint32_t *link_map)
{
    for (guint i = 0; i < queues->len; i++) {
        struct thread_queue *queue = queues->pdata[i];
        if (!queue || !queue->replayer)
            continue;
        replayer_forget_code(queue->replayer, dsos, link_map);
        set_totals(threads, queue, replayer_totals(queue->replayer));
    }
}

void thread_queues_forget_code(struct thread_queues *threads, GHashTable *dsos)
{
    g_autofree uint32_t *link_map = links_forget(threads->links, dsos);
    forget_code_in(threads, threads->by_thread, dsos, link_map);
    forget_code_in(threads, threads->merged, dsos, link_map);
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
        .instructions = queue->totals.instructions,
        .last_sample = queue->last_sample ? g_atomic_rc_box_acquire(queue->last_sample) : NULL,
        .queue = queue,
    };
    listed.names.comm = queue->totals.scope_comm ?: listed.names.comm;
    g_array_append_val(list, listed);
}

GArray *thread_queues_list(const struct thread_queues *threads)
{
    GArray *list = g_array_new(false, false, sizeof(struct listed_thread));
    g_array_set_clear_func(list, clear_listed);
    for (guint i = 0; i < threads->by_thread->len; i++) {
        struct thread_queue *queue = threads->by_thread->pdata[i];
        if (queue && (queue->totals.instructions > 0 || queue->last_sample ||
                      (threads->settings->has_scope && queue->totals.has_stack)))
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

struct saved_stack thread_queue_copy_stack(struct thread_queue *queue)
{
    WITH_MUTEX(&queue->replay_lock);
    return queue->replayer ? replayer_copy_stack(queue->replayer)
                           : saved_stack_copy(&queue->start->last_stack);
}

struct thread_profile *thread_queue_copy_profile(struct thread_queue *queue, bool with_links)
{
    WITH_MUTEX(&queue->replay_lock);
    return queue->replayer ? replayer_copy_profile(queue->replayer, with_links) : NULL;
}

struct thread_profile *thread_queue_copy_changes(struct thread_queue *queue, uint64_t bookmark,
                                                 bool with_links)
{
    WITH_MUTEX(&queue->replay_lock);
    return queue->replayer ? replayer_copy_changes(queue->replayer, bookmark, with_links) : NULL;
}

void thread_queue_drop_bookmark(struct thread_queue *queue, uint64_t bookmark)
{
    WITH_MUTEX(&queue->replay_lock);
    if (queue->replayer)
        replayer_drop_bookmark(queue->replayer, bookmark);
}
