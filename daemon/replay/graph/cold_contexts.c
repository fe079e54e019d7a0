#include "daemon/replay/graph/cold_contexts.h"

enum {
    HELD = UINT8_MAX
};

/* Rises with the count, by four steps for each doubling. */
static uint8_t heat_of(uint64_t instructions)
{
    unsigned bits = g_bit_storage(instructions);
    return (uint8_t)(bits < 3 ? instructions : 4 * (bits - 3) + (instructions >> (bits - 3)));
}

/* No node is hotter than its parent. */
static uint8_t *find_heats(const struct cold_contexts *cold)
{
    const struct tree *tree = cold->tree;
    uint8_t *heats = g_new(uint8_t, tree->end);
    g_autofree uint64_t *totals = g_new0(uint64_t, tree->end);
    for (uint32_t node = tree->end; node-- > 0;) {
        totals[node] += counts_read(cold->counts, node).instructions;
        totals[tree->nodes[node].parent] += totals[node];
        heats[node] = node > ROOT_NODE ? heat_of(totals[node]) : HELD;
    }
    for (size_t i = 0; i < cold->held_count; i++) {
        for (uint32_t node = cold->held[i]; heats[node] != HELD; node = tree->nodes[node].parent)
            heats[node] = HELD;
    }
    return heats;
}

static unsigned least_heat_kept(const struct cold_contexts *cold, const uint8_t *heats)
{
    uint32_t nodes[HELD + 1] = {0};
    for (uint32_t node = 0; node < cold->tree->end; node++)
        nodes[heats[node]]++;
    unsigned least = HELD;
    for (uint32_t kept = 0; least > 0 && kept + nodes[least - 1] <= cold->most_kept;)
        kept += nodes[--least];
    return least;
}

static const struct label *label_without_callers(struct labels *labels, const struct label *label)
{
    struct label_key key = label->key;
    key.site = NO_OFFSET;
    key.entry = ENTRY_UNSEEN;
    return labels_intern(labels, &key);
}

uint32_t *cold_contexts_merge(struct tree *merged, const struct cold_contexts *cold)
{
    const struct tree *tree = cold->tree;
    g_autofree uint8_t *heats = find_heats(cold);
    unsigned least_heat = least_heat_kept(cold, heats);
    const struct label *merged_label = labels_merged(tree->labels);
    uint32_t *map = g_new0(uint32_t, tree->end);
    map[ROOT_NODE] = ROOT_NODE;
    /* For a cold node, the [merged] node that takes it. */
    g_autofree uint32_t *groups = g_new0(uint32_t, tree->end);
    for (uint32_t index = ROOT_NODE + 1; index < tree->end; index++) {
        const struct node *node = &tree->nodes[index];
        const struct label *label = tree_label_of(tree, index);
        groups[index] = groups[node->parent];
        if (groups[index] == NO_CONTEXT && label != merged_label && heats[index] >= least_heat) {
            map[index] = tree_add(
                merged, (struct child){map[node->parent], node->code, label_summarize(label)},
                groups[node->last_call] ? NO_CONTEXT : map[node->last_call]);

            continue;
        }
        if (groups[index] == NO_CONTEXT)
            groups[index] = tree_find_or_add(
                merged, (struct child){map[node->parent], NO_CODE, label_summarize(merged_label)},
                NO_CONTEXT);
        struct child child = {groups[index], NO_CODE,
                              label_summarize(label_without_callers(tree->labels, label))};
        map[index] =
            label == merged_label ? groups[index] : tree_find_or_add(merged, child, NO_CONTEXT);
    }
    return map;
}
