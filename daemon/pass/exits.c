#include "daemon/pass/exits.h"

struct exits {
    const struct pass_settings *settings;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    struct pass_counts *counts;

    GQueue apart;       /* the items of exited threads that are not merged, oldest first */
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

struct exits *exits_new(const struct pass_settings *settings, struct sequencer *sequencer,
                        struct thread_queues *threads, struct pass_counts *counts)
{
    struct exits *exits = g_new(struct exits, 1);
    *exits =
        (struct exits){settings, sequencer, threads, counts,
                       .merged = g_hash_table_new_full(hash_names, names_are_equal, g_free, NULL)};
    return exits;
}

void exits_free(struct exits *exits)
{
    g_queue_clear_full(&exits->apart, store_item_release);
    g_hash_table_unref(exits->merged);
    g_free(exits);
}

void exits_add(struct exits *exits, struct store_item *exited)
{
    struct thread_queue *queue = thread_queues_find(exits->threads, exited->thread);
    if (!queue) {
        sequencer_forget_thread(exits->sequencer, exited->thread);
        return;
    }
    thread_queues_note_exit(exits->threads, queue);
    g_queue_push_tail(&exits->apart, store_item_retain(exited));
}

bool exits_are_too_many(const struct exits *exits)
{
    const struct budget *budget = thread_queues_links(exits->threads)->labels.budget;
    uint64_t room = budget_room(budget, RESOURCE_PROFILE_BYTES);
    return exits->apart.length > exits->settings->exited_threads ||
           thread_queues_exited_bytes(exits->threads) > MIN(exits->settings->exited_bytes, room);
}

static struct thread_queue *merged_queue(struct exits *exits, struct thread_names names)
{
    static const struct name rest = {"[merged]", "[merged]", sizeof "[merged]" - 1};
    struct thread_queue *queue = g_hash_table_lookup(exits->merged, &names);
    if (queue)
        return queue;
    if (names.comm != &rest && g_hash_table_size(exits->merged) >= exits->settings->exited_names) {
        pass_counts_add_limit(exits->counts, LIMIT_EXITED_NAMES, 1);
        return merged_queue(exits, (struct thread_names){&rest, &rest});
    }
    queue = thread_queues_add_merged(exits->threads, names);
    g_hash_table_insert(exits->merged, g_memdup2(&names, sizeof names), queue);
    return queue;
}

static void merge(struct exits *exits, struct thread_queue *queue, struct thread_queue *into)
{
    thread_queues_merge(exits->threads, queue, into);
    pass_counts_add_limit(exits->counts, LIMIT_EXITED_THREADS, 1);
}

static struct thread_queue *queue_to_merge_into(struct exits *exits,
                                                const struct store_item *exited)
{
    return thread_queue_has_results(thread_queues_find(exits->threads, exited->thread))
               ? merged_queue(exits, machine_last_names(exited->machine, exited->thread))
               : NULL;
}

void exits_merge_oldest(struct exits *exits)
{
    for (size_t left = exits->apart.length; left > 0 && exits_are_too_many(exits); left--) {
        struct store_item *exited = g_queue_peek_head(&exits->apart);
        struct thread_queue *queue = thread_queues_find(exits->threads, exited->thread);
        if (sequencer_is_following(exits->sequencer, exited->thread) ||
            thread_queue_is_busy(queue)) {
            g_queue_push_tail(&exits->apart, g_queue_pop_head(&exits->apart));
            continue;
        }
        struct thread_queue *into = queue_to_merge_into(exits, exited);
        if (into && thread_queue_is_busy(into))
            break;
        if (into)
            merge(exits, queue, into);
        sequencer_forget_thread(exits->sequencer, exited->thread);
        thread_queues_remove(exits->threads, queue);
        store_item_release(g_queue_pop_head(&exits->apart));
    }
    thread_queues_finish_merges(exits->threads);
}
