#include "client/profile/report_layout.h"

static struct report_layout empty_layout(void)
{
    return (struct report_layout){.lines = g_array_new(false, false, sizeof(struct report_line))};
}

void report_layout_clear(struct report_layout *layout)
{
    g_array_unref(layout->lines);
}

static void add_line(struct report_layout *layout, struct report_line line)
{
    g_array_append_val(layout->lines, line);
}

struct report_layout report_layout_tree(const struct function_tree *tree, double percent_limit,
                                        int32_t max_depth, bool is_of_callers)
{
    struct report_layout layout = empty_layout();
    const struct profile_thread *thread = NULL;
    int32_t root_depth = is_of_callers ? 0 : 1;
    int64_t whole = tree->total;
    for (int32_t i = 0; i < tree->node_count;) {
        const struct tree_node *node = &tree->nodes[i];
        /*
         * The limit is a percentage of the function's own total. Otherwise every caller of a cold
         * function would be hidden.
         */
        if (is_of_callers && node->depth == 0)
            whole = node->total;
        bool is_small = 100 * (double)node->total < percent_limit * (double)whole;
        if (is_small || node->depth - root_depth > max_depth) {
            layout.hidden_as_small += is_small ? function_tree_count_subtree(tree, i) : 0;
            layout.is_cut_at_depth |= !is_small;
            i = node->end;
            continue;
        }
        if (tree->functions[node->function].kind == TREE_THREAD)
            thread = tree->functions[node->function].thread;
        struct tree_row row = {node->function, node->calls, node->self, node->total};
        add_line(&layout, (struct report_line){row, i, node->depth, thread});
        layout.hidden_as_small += tree->hidden ? tree->hidden[i] : 0;
        layout.has_ties |= function_tree_ties_with_next(tree, i);
        i++;
    }
    return layout;
}

static void add_rows(struct report_layout *layout, const struct function_tree *tree,
                     const GArray *rows, double percent_limit, const struct profile_thread *thread)
{
    for (guint i = 0; i < rows->len; i++) {
        const struct tree_row *row = &g_array_index(rows, struct tree_row, i);
        if (function_tree_percent(tree, row->self) < percent_limit) {
            layout->hidden_as_small++;
            continue;
        }
        add_line(layout, (struct report_line){*row, -1, thread ? 1 : 0, thread});
        layout->has_ties |= i > 0 && row->self == row[-1].self && row->total == row[-1].total;
    }
}

struct report_layout report_layout_flat(const struct function_tree *tree, double percent_limit,
                                        bool is_by_thread)
{
    struct report_layout layout = empty_layout();
    for (int32_t i = 0, end = 0; i < tree->node_count; i = end) {
        const struct tree_node *root = &tree->nodes[i];
        end = is_by_thread ? root->end : tree->node_count;
        if (is_by_thread && function_tree_percent(tree, root->total) >= percent_limit) {
            struct tree_row heading = {.function = root->function, .total = root->total};
            add_line(&layout, (struct report_line){heading, -1, 0, NULL});
            layout.has_ties |= function_tree_ties_with_next(tree, i);
        }
        g_autoptr(GArray) rows = function_tree_flatten(tree, i, end);
        add_rows(&layout, tree, rows, percent_limit,
                 is_by_thread ? tree->functions[root->function].thread : NULL);
    }
    return layout;
}
