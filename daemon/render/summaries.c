#include "daemon/render/summaries.h"

#define LEFT_OUT UINT32_MAX

static bool has_counts(const struct context *context)
{
    return context->descendants > 0 || !node_counts_are_zero(&context->counts);
}

void summary_add_up(struct call_tree *tree, bool *has_run)
{
    struct context *contexts = tree->contexts;
    /* A context's own member holds its first child until the loop comes to it. */
    g_autofree uint32_t *descendants = g_new0(uint32_t, tree->end);
    for (uint32_t i = tree->end - 1; i > TOP_CONTEXT; i--) {
        struct context *context = &contexts[i];
        context->descendants = descendants[i];
        if (!has_counts(context))
            continue;
        has_run[context->function] = true;
        descendants[context->parent] += context->descendants + 1;
        contexts[context->parent].counts.instructions += context->counts.instructions;
        contexts[context->parent].counts.nanoseconds += context->counts.nanoseconds;
    }
    contexts[TOP_CONTEXT].descendants = descendants[TOP_CONTEXT];
}

static void begin_summary(struct call_tree *summary)
{
    call_tree_init(summary);
    summary->hidden = g_array_new(false, true, sizeof(struct hidden_counts));
}

/* Until the summary ends, `hidden` has an entry for every context. */
static struct hidden_counts *hidden_below(struct call_tree *summary, uint32_t context)
{
    if (context >= summary->hidden->len)
        g_array_set_size(summary->hidden, context + 1);
    return &g_array_index(summary->hidden, struct hidden_counts, context);
}

static void end_summary(struct call_tree *summary, struct call_tree *tree)
{
    struct hidden_counts *hidden = (void *)summary->hidden->data;
    guint count = 0;
    for (guint i = 0; i < summary->hidden->len; i++) {
        hidden[i].context = i;
        if (hidden[i].contexts > 0)
            hidden[count++] = hidden[i];
    }
    g_array_set_size(summary->hidden, count);
    summary->contexts[TOP_CONTEXT].counts = (struct node_counts){0};
    call_tree_clear(tree);
    *tree = *summary;
}

static void take_from_caller(struct context *caller, const struct context *callee)
{
    caller->counts.instructions -= callee->counts.instructions;
    caller->counts.nanoseconds -= callee->counts.nanoseconds;
}

static void hide(struct hidden_counts *hidden, const struct context *context, uint32_t contexts)
{
    hidden->contexts += contexts;
    hidden->instructions += context->counts.instructions;
    hidden->nanoseconds += context->counts.nanoseconds;
}

void summary_prune(struct call_tree *tree, enum weight weight, uint64_t least)
{
    struct call_tree summary;
    begin_summary(&summary);
    g_autofree uint32_t *kept_as = g_new(uint32_t, tree->end);
    kept_as[TOP_CONTEXT] = TOP_CONTEXT;
    for (uint32_t i = TOP_CONTEXT + 1; i < tree->end; i++) {
        const struct context *context = &tree->contexts[i];
        uint32_t parent = kept_as[context->parent];
        kept_as[i] = LEFT_OUT;
        if (parent == LEFT_OUT || !has_counts(context))
            continue;
        take_from_caller(&summary.contexts[parent], context);
        if (summary_weight(context, weight) < least) {
            hide(hidden_below(&summary, parent), context, context->descendants + 1);
            continue;
        }
        call_tree_reserve(&summary, 1);
        kept_as[i] = call_tree_append(&summary, parent, context->function, NO_PLACE);
        summary.contexts[kept_as[i]].counts = context->counts;
    }
    end_summary(&summary, tree);
}

/* Returns the contexts that have counts, in preorder. There are as many as the top has below it. */
static uint32_t *list_in_preorder(const struct call_tree *tree)
{
    uint32_t *order = g_new0(uint32_t, tree->end);
    g_autofree uint32_t *next_below = g_new0(uint32_t, tree->end);
    for (uint32_t i = TOP_CONTEXT + 1; i < tree->end; i++) {
        const struct context *context = &tree->contexts[i];
        if (!has_counts(context))
            continue;
        uint32_t rank = next_below[context->parent];
        next_below[context->parent] += context->descendants + 1;
        next_below[i] = rank + 1;
        order[rank] = i;
    }
    return order;
}

void summary_flatten(struct call_tree *tree)
{
    struct call_tree summary;
    begin_summary(&summary);
    g_autofree uint32_t *order = list_in_preorder(tree);
    g_autofree uint32_t *rows = g_new0(uint32_t, tree->end);
    /* For each function, the rank at which the last context that went into its total ends. */
    g_autofree uint32_t *counted_until = g_new0(uint32_t, tree->end);
    for (uint32_t rank = 0; rank < tree->contexts[TOP_CONTEXT].descendants; rank++) {
        const struct context *context = &tree->contexts[order[rank]];
        call_tree_reserve_to_find(&summary, 1);
        uint32_t row = call_tree_find(&summary, TOP_CONTEXT, context->function, NO_PLACE);
        rows[order[rank]] = row;
        node_counts_add(&summary.contexts[row].counts, context->counts);
        take_from_caller(&summary.contexts[rows[context->parent]], context);
        if (rank >= counted_until[row]) {
            hide(hidden_below(&summary, row), context, context->descendants);
            counted_until[row] = rank + context->descendants + 1;
        }
    }
    for (uint32_t row = TOP_CONTEXT + 1; row < summary.end; row++) {
        hidden_below(&summary, row)->instructions -= summary.contexts[row].counts.instructions;
        hidden_below(&summary, row)->nanoseconds -= summary.contexts[row].counts.nanoseconds;
    }
    end_summary(&summary, tree);
}
