#include "client/profile/function_tree.h"

#include <inttypes.h>
#include <string.h>

#include "client/base/row_table.h"
#include "proto/spelling.h"

struct draft_tree {
    const struct profile *profile;
    unsigned flags;
    GStringChunk *strings;
    struct row_table functions;
    struct row_table nodes;
};

static int32_t descend(struct draft_tree *draft, int32_t parent, int32_t function)
{
    struct tree_node node = {.parent = parent, .function = function};
    return ROW_TABLE_INTERN(&draft->nodes, &node, depth);
}

static int32_t root_of(struct draft_tree *draft, int32_t index)
{
    if (!(draft->flags & (TREE_BY_COMM | TREE_BY_THREAD)))
        return -1;
    const struct profile_thread *thread = &draft->profile->threads[index];
    bool apart = draft->flags & TREE_BY_THREAD;
    g_autoptr(GString) name = g_string_new(thread->comm ?: "[unknown]");
    if (apart && thread->tid >= 0)
        g_string_append_printf(name, " %" PRId64 "/%" PRId64, thread->pid, thread->tid);
    if (apart && thread->tid <= 0 && thread->cpu >= 0)
        g_string_append_printf(name, " on CPU %" PRId64, thread->cpu);
    struct tree_function function = {
        .name = g_string_chunk_insert_const(draft->strings, name->str),
        .id = apart ? index : 0,
        .kind = TREE_THREAD,
        .thread = apart ? thread : NULL,
        .start = PROFILE_NO_ADDRESS,
    };
    return descend(draft, -1, row_table_intern(&draft->functions, &function));
}

static int32_t function_at(struct draft_tree *draft, int32_t index)
{
    const struct profile_location *location = &draft->profile->locations[index];
    const struct profile_image *image =
        location->image < 0 ? NULL : &draft->profile->images[location->image];
    struct tree_function function = {
        .name = location->name,
        .id = draft->flags & TREE_BY_NAME ? 0 : index,
        .kind = image && image->kernel ? TREE_KERNEL : TREE_USER,
        .sym = location->sym,
        .dso = image ? image->path : NULL,
        .start = location->start,
        .names = location->names,
    };
    /* The profile interns its strings, so the pointer identifies the path. */
    if (draft->flags & TREE_FILES_APART)
        function.id = (intptr_t)function.dso;
    if (!(draft->flags & TREE_BY_NAME) && !location->sym && location->names.alias_count > 0)
        function.name = location->names.aliases[0];
    return row_table_intern(&draft->functions, &function);
}

/*
 * Descends from a node through the functions that are inlined at a location in it, and returns the
 * innermost.
 */
static int32_t descend_inlined(struct draft_tree *draft, int32_t node, int32_t place)
{
    if (place < 0)
        return node;
    const struct profile_location *location = &draft->profile->locations[place];
    for (size_t i = location->inlined_count; i-- > 0;) {
        struct tree_function function = {
            .name = location->inlined[i].sym,
            .id = draft->flags & TREE_BY_NAME ? 0 : -2 - location->image,
            .overload = draft->flags & TREE_BY_NAME ? NULL : location->inlined[i].names.signature,
            .kind = TREE_INLINED,
            .names = location->inlined[i].names,
            .sym = location->inlined[i].sym,
            .dso = location->image < 0 ? NULL : draft->profile->images[location->image].path,
            .start = PROFILE_NO_ADDRESS,
        };
        node = descend(draft, node, row_table_intern(&draft->functions, &function));
    }
    return node;
}

static struct tree_node *node_at(struct draft_tree *draft, int32_t index)
{
    return row_table_at(&draft->nodes, index);
}

/* Sets merged[i] to the row that the profile's node i is added to. */
static void add_nodes(struct draft_tree *draft, int32_t *merged)
{
    const struct profile *profile = draft->profile;
    /* By location: a row's index plus one, or 0. */
    g_autofree int32_t *functions = g_new0(int32_t, profile->location_count + 1);
    for (int32_t i = 0; i < profile->node_count; i++) {
        const struct profile_node *node = &profile->nodes[i];
        int32_t parent = node->parent < 0
                             ? root_of(draft, node->thread)
                             : descend_inlined(draft, merged[node->parent], node->site);
        if (functions[node->function] == 0)
            functions[node->function] = function_at(draft, node->function) + 1;
        merged[i] = descend(draft, parent, functions[node->function] - 1);
        node_at(draft, merged[i])->calls += node->calls;
        node_at(draft, merged[i])->self +=
            draft->flags & TREE_BY_TIME ? node->nanoseconds : node->instructions;
    }
}

/* Moves the counts of inlined code to its own rows. */
static void add_blocks(struct draft_tree *draft, const int32_t *merged)
{
    const struct profile *profile = draft->profile;
    int64_t instructions = 0; /* these two are of the node's blocks so far */
    int64_t nanoseconds = 0;
    for (int32_t i = 0; i < profile->block_count; i++) {
        const struct profile_block *block = &profile->blocks[i];
        if (i > 0 && block->node != block[-1].node)
            instructions = nanoseconds = 0;
        int64_t share = block->instructions;
        if (draft->flags & TREE_BY_TIME) {
            instructions += share;
            share = profile_time_until(&profile->nodes[block->node], instructions) - nanoseconds;
            nanoseconds += share;
        }
        int32_t innermost = descend_inlined(draft, merged[block->node], block->location);
        node_at(draft, merged[block->node])->self -= share;
        node_at(draft, innermost)->self += share;
    }
}

static int64_t weight_of_hidden(const struct draft_tree *draft, const struct profile_hidden *hidden)
{
    return draft->flags & TREE_BY_TIME ? hidden->nanoseconds : hidden->instructions;
}

/* Adds to the totals of the rows that have hidden callees, and sets hiding[i] to the ith. */
static void add_hidden(struct draft_tree *draft, const int32_t *merged, int32_t *hiding)
{
    for (int32_t i = 0; i < draft->profile->hidden_count; i++) {
        const struct profile_hidden *hidden = &draft->profile->hidden[i];
        hiding[i] = hidden->node < 0 ? root_of(draft, hidden->thread) : merged[hidden->node];
        if (hiding[i] >= 0)
            node_at(draft, hiding[i])->total += weight_of_hidden(draft, hidden);
    }
}

/* Returns the whole. */
static int64_t add_up(struct draft_tree *draft)
{
    int64_t whole = 0;
    for (int32_t i = row_table_count(&draft->nodes) - 1; i >= 0; i--) {
        struct tree_node *node = node_at(draft, i);
        node->total += node->self;
        *(node->parent < 0 ? &whole : &node_at(draft, node->parent)->total) += node->total;
    }
    return whole;
}

static int compare_names(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct tree_function *a = one;
    const struct tree_function *b = other;
    RETURN_IF_TEXTS_DIFFER(a->name, b->name);
    RETURN_IF_UNEQUAL(a, b);
    return 0;
}

/* Returns each row's index in the tree, or -1. */
static int32_t *rank_nodes(struct draft_tree *draft, int32_t *kept)
{
    int32_t count = row_table_count(&draft->nodes);
    g_autofree int32_t *name_ranks = row_table_ranks(&draft->functions, compare_names, NULL);
    g_autofree bool *wanted = g_new(bool, count + 1);
    g_autofree uint64_t *keys = g_new(uint64_t, count + 1);
    g_autofree int32_t *ties = g_new(int32_t, count + 1);
    /* All that is in a profile has run, even if it took no time or has only hidden callees. */
    bool keeps_all =
        draft->flags & TREE_BY_TIME || (draft->profile && draft->profile->hidden_count > 0);
    for (int32_t i = 0; i < count; i++) {
        const struct tree_node *node = node_at(draft, i);
        wanted[i] = keeps_all || (node->self | node->total | node->calls) != 0;
        keys[i] = draft->flags & TREE_HOTTEST_FIRST ? INT64_MAX - (uint64_t)node->total : 0;
        ties[i] = name_ranks[node->function];
    }
    return row_table_tree_ranks(&draft->nodes, wanted, (struct sibling_order){keys, ties}, kept);
}

/* Also turns `places` from rows of the draft into nodes of the tree. */
static void arrange(struct draft_tree *draft, struct function_tree *tree, int32_t *places,
                    int32_t place_count)
{
    g_autofree int32_t *ranks = rank_nodes(draft, &tree->node_count);
    tree->nodes = row_table_arrange(&draft->nodes, ranks);
    for (int32_t i = 0; i < place_count; i++)
        places[i] = places[i] < 0 ? -1 : ranks[places[i]];
    for (int32_t i = 0; i < tree->node_count; i++) {
        struct tree_node *node = &tree->nodes[i];
        node->end = i + 1;
        if (node->parent < 0)
            continue;
        node->parent = ranks[node->parent];
        node->depth = tree->nodes[node->parent].depth + 1;
        tree->max_depth = MAX(tree->max_depth, node->depth);
    }
    for (int32_t i = tree->node_count - 1; i >= 0; i--) {
        const struct tree_node *node = &tree->nodes[i];
        if (node->parent >= 0)
            tree->nodes[node->parent].end = MAX(tree->nodes[node->parent].end, node->end);
    }
}

static struct draft_tree start(const struct profile *profile, unsigned flags)
{
    return (struct draft_tree){
        .profile = profile,
        .flags = flags,
        .strings = g_string_chunk_new(1 << 10),
        .functions = ROW_TABLE_OF(struct tree_function, kind),
        .nodes = ROW_TABLE_OF(struct tree_node, depth),
    };
}

static struct function_tree *finish(struct draft_tree *draft, int32_t *places, int32_t place_count)
{
    struct function_tree *tree = g_new0(struct function_tree, 1);
    tree->strings = draft->strings;
    tree->unit = draft->flags & TREE_BY_TIME ? "nanoseconds" : "instructions";
    arrange(draft, tree, places, place_count);
    tree->function_count = row_table_count(&draft->functions);
    tree->functions = g_array_steal(draft->functions.rows, NULL);
    row_table_clear(&draft->functions);
    row_table_clear(&draft->nodes);
    return tree;
}

/*
 * The functions that share a name. The profile interns its strings, so the pointers serve as the
 * key.
 */
struct namesakes {
    const char *name;
    const char *dso;
    const struct tree_function *first;
    bool differ;
};

static struct namesakes *namesakes_of(struct row_table *all, const struct tree_function *function,
                                      const char *dso)
{
    return row_table_at(
        all, row_table_intern(all, &(struct namesakes){function->name, dso, function, false}));
}

static void name_overloads(struct tree_function *first, struct tree_function *end)
{
    g_auto(RowTable) all = ROW_TABLE_OF(struct namesakes, first);
    for (const struct tree_function *function = first; function < end; function++) {
        struct namesakes *namesakes = namesakes_of(&all, function, NULL);
        namesakes->differ |= namesakes->first->names.signature != function->names.signature;
    }
    for (struct tree_function *function = first; function < end; function++) {
        if (function->names.signature && namesakes_of(&all, function, NULL)->differ)
            function->name = function->names.signature;
    }
}

static void mark_namesakes(struct tree_function *first, struct tree_function *end)
{
    g_auto(RowTable) all = ROW_TABLE_OF(struct namesakes, first);
    for (const struct tree_function *function = first; function < end; function++) {
        if (function->start == PROFILE_NO_ADDRESS)
            continue;
        struct namesakes *namesakes = namesakes_of(&all, function, function->dso);
        namesakes->differ |= namesakes->first->start != function->start;
    }
    for (struct tree_function *function = first; function < end; function++)
        function->has_namesake = namesakes_of(&all, function, function->dso)->differ;
}

static void tell_names_apart(struct draft_tree *draft)
{
    const struct profile *profile = draft->profile;
    /* With nodes left out, the profile has locations for the namesakes among their functions. */
    for (int32_t i = 0; profile->hidden_count > 0 && i < profile->location_count; i++)
        function_at(draft, i);
    if (row_table_count(&draft->functions) == 0)
        return;
    struct tree_function *first = row_table_at(&draft->functions, 0);
    name_overloads(first, first + row_table_count(&draft->functions));
    mark_namesakes(first, first + row_table_count(&draft->functions));
}

static void count_hidden(struct function_tree *tree, const struct profile *profile,
                         const int32_t *hiding)
{
    tree->hidden = g_new0(int64_t, tree->node_count + 1);
    for (int32_t i = 0; i < profile->hidden_count; i++) {
        if (hiding[i] >= 0)
            tree->hidden[hiding[i]] += profile->hidden[i].nodes;
    }
}

/* `places` has an element for each of the profile's nodes, and then for each hidden entry. */
static struct function_tree *build(const struct profile *profile, unsigned flags, int32_t *places)
{
    struct draft_tree draft = start(profile, flags);
    int32_t *hiding = places + profile->node_count;
    row_table_reserve(&draft.nodes, profile->node_count / MAX(profile->thread_count, 1));
    add_nodes(&draft, places);
    add_blocks(&draft, places);
    if (!(flags & TREE_OF_FLAT_SUM))
        add_hidden(&draft, places, hiding);
    int64_t whole = add_up(&draft);
    if (flags & TREE_OF_FLAT_SUM)
        add_hidden(&draft, places, hiding);
    if (!(flags & TREE_BY_NAME))
        tell_names_apart(&draft);
    struct function_tree *tree =
        finish(&draft, places, profile->node_count + profile->hidden_count);
    tree->total = whole;
    if (profile->hidden_count > 0)
        count_hidden(tree, profile, hiding);
    return tree;
}

struct function_tree *function_tree_new_with_places(const struct profile *profile, unsigned flags,
                                                    int32_t *places)
{
    g_autofree int32_t *all = g_new0(int32_t, profile->node_count + profile->hidden_count + 1);
    struct function_tree *tree = build(profile, flags, all);
    for (int32_t i = 0; places && i < profile->node_count; i++)
        places[i] = all[i];
    return tree;
}

struct function_tree *function_tree_new(const struct profile *profile, unsigned flags)
{
    return function_tree_new_with_places(profile, flags, NULL);
}

int64_t function_tree_count_subtree(const struct function_tree *tree, int32_t node)
{
    int64_t count = tree->nodes[node].end - node;
    for (int32_t i = node; tree->hidden && i < tree->nodes[node].end; i++)
        count += tree->hidden[i];
    return count;
}

bool function_tree_ties_with_next(const struct function_tree *tree, int32_t node)
{
    const struct tree_node *one = &tree->nodes[node];
    const struct tree_node *next = &tree->nodes[one->end];
    return one->end < tree->node_count && next->parent == one->parent &&
           next->total == one->total &&
           g_str_equal(tree->functions[one->function].name, tree->functions[next->function].name);
}

static bool is_named(const struct tree_function *function, const struct spellings *spellings)
{
    for (size_t i = 0; i < function->names.alias_count; i++) {
        if (spellings_match(spellings, function->names.aliases[i], NULL))
            return true;
    }
    return function->kind != TREE_THREAD &&
           spellings_match(spellings, function->sym ?: function->name, function->names.signature);
}

/* A new array that says for each function whether it has the name. */
static bool *find_named(const struct function_tree *tree, const char *name)
{
    g_autoptr(Spellings) spellings = spellings_new();
    spellings_add(spellings, name);
    bool *named = g_new0(bool, tree->function_count + 1);
    for (int32_t i = 0; i < tree->function_count; i++)
        named[i] = is_named(&tree->functions[i], spellings);
    return named;
}

/* For each node, its total minus the totals of recursive calls to the same function below it. */
static int64_t *innermost_shares(const struct function_tree *tree)
{
    int64_t *shares = g_new0(int64_t, tree->node_count + 1);
    /*
     * Each function's latest node, and each node's nearest ancestor of the same function. Both hold
     * an index plus one, so that 0 means none.
     */
    g_autofree int32_t *latest = g_new0(int32_t, tree->function_count + 1);
    g_autofree int32_t *outer = g_new0(int32_t, tree->node_count + 1);
    for (int32_t i = 0; i < tree->node_count; i++) {
        const struct tree_node *node = &tree->nodes[i];
        outer[i] = latest[node->function];
        while (outer[i] > 0 && tree->nodes[outer[i] - 1].end <= i)
            outer[i] = outer[outer[i] - 1];
        latest[node->function] = i + 1;
        shares[i] = node->total;
        if (outer[i] > 0)
            shares[outer[i] - 1] -= node->total;
    }
    return shares;
}

struct function_tree *function_tree_callers(const struct function_tree *tree, const char *name,
                                            int32_t max_depth)
{
    struct draft_tree draft = start(NULL, TREE_HOTTEST_FIRST);
    g_autofree bool *named = find_named(tree, name);
    g_autofree int64_t *shares = innermost_shares(tree);
    for (int32_t i = 0; i < tree->node_count; i++) {
        const struct tree_node *called = &tree->nodes[i];
        if (!named[called->function])
            continue;
        int32_t turned = -1;
        for (int32_t at = i; at >= 0 && called->depth - tree->nodes[at].depth <= max_depth;
             at = tree->nodes[at].parent) {
            const struct tree_function *caller = &tree->functions[tree->nodes[at].function];
            turned = descend(&draft, turned, row_table_intern(&draft.functions, caller));
            node_at(&draft, turned)->calls += called->calls;
            node_at(&draft, turned)->self += called->self;
            node_at(&draft, turned)->total += shares[i];
        }
    }
    struct function_tree *callers = finish(&draft, NULL, 0);
    callers->total = tree->total;
    callers->unit = tree->unit;
    return callers;
}

void function_tree_free(struct function_tree *tree)
{
    if (!tree)
        return;
    g_free(tree->functions);
    g_free(tree->nodes);
    g_free(tree->hidden);
    g_string_chunk_free(tree->strings);
    g_free(tree);
}

static int compare_rows(const void *one, const void *other)
{
    const struct tree_row *a = one;
    const struct tree_row *b = other;
    RETURN_IF_UNEQUAL(b->self, a->self);
    RETURN_IF_UNEQUAL(b->total, a->total);
    return a->function - b->function;
}

GArray *function_tree_flatten(const struct function_tree *tree, int32_t first, int32_t end)
{
    struct sum {
        int32_t function;
        int32_t counted_until; /* the end of the last subtree that went into total */
        struct tree_row row;
    };
    g_auto(RowTable) sums = ROW_TABLE_OF(struct sum, counted_until);
    for (int32_t i = first; i < end; i++) {
        const struct tree_node *node = &tree->nodes[i];
        if (tree->functions[node->function].kind == TREE_THREAD)
            continue;
        struct sum blank = {.function = node->function, .row.function = node->function};
        struct sum *sum = row_table_at(&sums, row_table_intern(&sums, &blank));
        sum->row.calls += node->calls;
        sum->row.self += node->self;
        if (i >= sum->counted_until) {
            sum->row.total += node->total;
            sum->counted_until = node->end;
        }
    }
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(struct tree_row));
    for (int32_t i = 0; i < row_table_count(&sums); i++)
        g_array_append_vals(rows, &((struct sum *)row_table_at(&sums, i))->row, 1);
    g_array_sort(rows, compare_rows);
    return rows;
}
