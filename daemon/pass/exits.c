#include "daemon/pass/exits.h"

struct exits {
    struct exits_setup pass;
    GQueue apart;       /* the exited threads that are not merged, oldest first */
    GHashTable *merged; /* from a struct thread_names to its queue */
};

static guint hash_names(const void *pointer)
{
    const struct thread_names *names = pointer;
    return g_direct_hash(names->comm) * 31 + g_direct_hash(names->service);
}

static gboolean names_are_equal(const void *one, const void *other)
{
    const struct thread_names *a = one;
    const struct thread_names *b = other;
    return a->comm == b->comm && a->service == b->service;
}

struct exits *exits_new(const struct exits_setup *setup)
{
    struct exits *exits = g_new(struct exits, 1);
    *exits = (struct exits){
        *setup, .merged = g_hash_table_new_full(hash_names, names_are_equal, g_free, NULL)};
    return exits;
}

void exits_free(struct exits *exits)
{
    g_queue_clear(&exits->apart);
    g_hash_table_unref(exits->merged);
    g_free(exits);
}

static void forget(struct exits *exits, const struct thread *thread)
{
    sequencer_forget_thread(exits->pass.sequencer, thread);
    history_forget_thread(exits->pass.history, thread);
}

void exits_add(struct exits *exits, const struct thread *thread)
{
    struct thread_queue *queue = thread_queues_find(exits->pass.threads, thread);
    if (!queue)
        forget(exits, thread);
    else if (thread_queues_note_exit(exits->pass.threads, queue))
        g_queue_push_tail(&exits->apart, (void *)thread);
}

static bool are_too_many_without(const struct exits *exits, size_t threads, size_t bytes)
{
    const struct budget *budget = thread_queues_links(exits->pass.threads)->labels.budget;
    uint64_t room = budget_room(budget, RESOURCE_PROFILE_BYTES);
    return exits->apart.length - threads > exits->pass.settings->exited_threads ||
           thread_queues_exited_bytes(exits->pass.threads) - bytes >
               MIN(exits->pass.settings->exited_bytes, room);
}

bool exits_are_too_many(const struct exits *exits)
{
    return are_too_many_without(exits, 0, 0);
}

static struct thread_queue *merged_queue(struct exits *exits, struct thread_names names)
{
    static const struct name rest = {"[merged]", "[merged]", sizeof "[merged]" - 1};
    struct thread_queue *queue = g_hash_table_lookup(exits->merged, &names);
    if (queue)
        return queue;
    if (names.comm != &rest &&
        g_hash_table_size(exits->merged) >= exits->pass.settings->exited_names) {
        pass_counts_add_limit(exits->pass.counts, LIMIT_EXITED_NAMES, 1);
        return merged_queue(exits, (struct thread_names){&rest, &rest});
    }
    queue = thread_queues_add_merged(exits->pass.threads, names);
    g_hash_table_insert(exits->merged, g_memdup2(&names, sizeof names), queue);
    return queue;
}

static void merge(struct exits *exits, struct thread_queue *queue, struct thread_queue *into)
{
    thread_queues_merge(exits->pass.threads, queue, into);
    pass_counts_add_limit(exits->pass.counts, LIMIT_EXITED_THREADS, 1);
}

static struct thread_queue *queue_to_merge_into(struct exits *exits, const struct thread *thread)
{
    return thread_queue_has_results(thread_queues_find(exits->pass.threads, thread))
               ? merged_queue(exits, machine_last_names(exits->pass.machine, thread))
               : NULL;
}

void exits_merge_oldest(struct exits *exits)
{
    /* A thread that still has a job keeps its turn, so that no newer one is merged in its place. */
    size_t busy_threads = 0;
    size_t busy_bytes = 0;
    GList *next = exits->apart.head;
    for (size_t left = exits->apart.length;
         left > 0 && are_too_many_without(exits, busy_threads, busy_bytes); left--) {
        GList *link = next;
        next = link->next;
        const struct thread *thread = link->data;
        struct thread_queue *queue = thread_queues_find(exits->pass.threads, thread);
        if (sequencer_is_following(exits->pass.sequencer, thread)) {
            g_queue_unlink(&exits->apart, link);
            g_queue_push_tail_link(&exits->apart, link);
            continue;
        }
        if (thread_queue_is_busy(queue)) {
            busy_threads++;
            busy_bytes += thread_queue_exited_bytes(queue);
            continue;
        }
        struct thread_queue *into = queue_to_merge_into(exits, thread);
        if (into && thread_queue_is_busy(into))
            break;
        if (into)
            merge(exits, queue, into);
        g_queue_delete_link(&exits->apart, link);
        forget(exits, thread);
        thread_queues_remove(exits->pass.threads, queue);
    }
    thread_queues_finish_merges(exits->pass.threads);
}
