/* Adds up profiles of the made-up program, in a form that does not depend on their runs. */
#pragma once

#include "daemon/replay/graph/edge_sums.h"
#include "tests/unit/made_up_program.h"

#include <inttypes.h>

enum grouping {
    BY_NODE, /* even the order of the nodes matters */
    BY_PATH,
    BY_FUNCTION,
};

struct sum_key {
    uint64_t context; /* a hash */
    uint64_t subject; /* a block and whether it was taken, or the ends of an edge */
    const char *what;
    char function;
};

struct profile_sums {
    enum grouping grouping;
    struct node_counts total;
    GTree *counts; /* from a struct sum_key to a uint64_t */
};

static inline int compare_sum_keys(const void *left, const void *right,
                                   void *user_data G_GNUC_UNUSED)
{
    const struct sum_key *a = left;
    const struct sum_key *b = right;
    if (a->context != b->context)
        return a->context < b->context ? -1 : 1;
    if (a->subject != b->subject)
        return a->subject < b->subject ? -1 : 1;
    return g_strcmp0(a->what, b->what);
}

static inline struct profile_sums profile_sums_new(enum grouping grouping)
{
    return (struct profile_sums){grouping,
                                 .counts = g_tree_new_full(compare_sum_keys, NULL, g_free, g_free)};
}

static inline void add_sum(struct profile_sums *sums, struct sum_key key, const char *what,
                           uint64_t count)
{
    if (count == 0)
        return;
    key.what = what;
    uint64_t *sum = g_tree_lookup(sums->counts, &key);
    if (!sum)
        g_tree_insert(sums->counts, g_memdup2(&key, sizeof key), sum = g_new0(uint64_t, 1));
    *sum += count;
}

static inline struct sum_key key_of_node(const struct profile_sums *sums, uint32_t label,
                                         uint64_t parent)
{
    const struct label_key *key = label_numbered(label);
    char function = key->dso || key->entry == ENTRY_MERGED ? function_of_label(label) : '-';
    uint64_t hash =
        shared_set_mix((key->dso == &program) + 2U * key->privileged, (uint64_t)function);
    if (sums->grouping != BY_FUNCTION)
        hash = shared_set_mix(shared_set_mix(hash + key->entry, key->site), parent);
    return (struct sum_key){hash, .function = function};
}

static inline void add_blocks(struct profile_sums *sums, struct sum_key key,
                              struct link_count entry)
{
    const struct link *link = links_get(shared_links(), entry.link);
    const struct run *run = link_has_run(link) ? flow_run(link->key.words) : NULL;
    for (unsigned i = 0; run && i < run->count; i++) {
        key.subject = run->blocks[i]->offset << 8 | run->blocks[i]->variant << 4 |
                      flow_run_is_taken(link->key.words, run, i);
        add_sum(sums, key, "block", entry.count);
    }
}

/* Frees the profile, which may be NULL. */
static inline void profile_sums_add(struct profile_sums *sums, struct thread_profile *profile)
{
    if (!profile)
        return;
    g_autofree struct sum_key *keys = g_new0(struct sum_key, profile->end);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        const struct frozen_node *node = &profile->nodes[i];
        struct node_counts counts = thread_profile_counts(profile, i);
        keys[i] = key_of_node(sums, node->label,
                              sums->grouping == BY_NODE ? keys[node->parent].context + i
                                                        : keys[node->parent].context);
        node_counts_add(&sums->total, counts);
        add_sum(sums, keys[i], "calls", counts.calls);
        add_sum(sums, keys[i], "instructions", counts.instructions);
        add_sum(sums, keys[i], "nanoseconds", counts.nanoseconds);
    }
    for (size_t i = 0; i < link_log_length(&profile->links); i++) {
        struct link_count entry = link_log_at(&profile->links, i);
        add_blocks(sums, keys[entry.node], entry);
    }
    thread_profile_free(profile);
}

/* The same for the profile's edges, which it does not free. */
static inline void profile_sums_add_edges(struct profile_sums *sums,
                                          const struct thread_profile *profile)
{
    struct edge_sums *edges = edge_sums_new(shared_links());
    edge_sums_add(edges, profile);
    struct label_filter filter = {&(struct filter){0}, .labels = &shared_links()->labels};
    g_autoptr(GPtrArray) list = edge_sums_list(edges, &filter);
    for (guint i = 0; i < list->len; i++) {
        const struct edge *edge = list->pdata[i];
        struct sum_key key = {(edge->dso == &program) + 2U * edge->kind,
                              edge->first << 32 | (uint32_t)edge->last,
                              .function = function_at(edge->first)};
        add_sum(sums, key, "edge", edge->count);
        add_sum(sums, key, "taken", edge->taken);
    }
    label_filter_clear(&filter);
    edge_sums_free(edges);
}

static inline gboolean describe_sum(void *key, void *count, void *text)
{
    const struct sum_key *sum = key;
    g_string_append_printf(text, "\n%c in %016" PRIx64 ": %s %" PRIx64 " = %" PRIu64, sum->function,
                           sum->context, sum->what, sum->subject, *(const uint64_t *)count);
    return false;
}

/* Appends a line for each sum, and frees them. */
static inline void profile_sums_finish(struct profile_sums *sums, GString *text)
{
    g_tree_foreach(sums->counts, describe_sum, text);
    g_tree_unref(sums->counts);
}
