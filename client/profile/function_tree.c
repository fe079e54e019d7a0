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
    return row_table_intern(&draft->nodes,
                            &(struct tree_node){.parent = parent, .function = function});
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
static void grow(struct draft_tree *draft, int32_t *merged)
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
        node_at(draft, merged[i])->self += node->instructions;
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        const struct profile_block *block = &profile->blocks[i];
        int32_t innermost = descend_inlined(draft, merged[block->node], block->location);
        node_at(draft, merged[block->node])->self -= block->instructions;
        node_at(draft, innermost)->self += block->instructions;
    }
    for (int32_t i = row_table_count(&draft->nodes) - 1; i >= 0; i--) {
        struct tree_node *node = node_at(draft, i);
        node->total += node->self;
        if (node->parent >= 0)
            node_at(draft, node->parent)->total += node->total;
    }
}

static int compare_siblings(const void *one, const void *other, void *user_data)
{
    const struct draft_tree *draft = user_data;
    const struct tree_node *a = one;
    const struct tree_node *b = other;
    if (draft->flags & TREE_HOTTEST_FIRST)
        RETURN_IF_UNEQUAL(b->total, a->total);
    const struct tree_function *first = row_table_at(&draft->functions, a->function);
    const struct tree_function *second = row_table_at(&draft->functions, b->function);
    RETURN_IF_TEXTS_DIFFER(first->name, second->name);
    return a->function - b->function;
}

/* Also turns `places` from rows of the draft into nodes of the tree. */
static void arrange(struct draft_tree *draft, struct function_tree *tree, int32_t *places,
                    int32_t place_count)
{
    g_autofree bool *counts = g_new(bool, row_table_count(&draft->nodes) + 1);
    for (int32_t i = 0; i < row_table_count(&draft->nodes); i++) {
        const struct tree_node *node = node_at(draft, i);
        counts[i] = node->self != 0 || node->total != 0 || node->calls != 0;
    }
    g_autofree int32_t *ranks =
        row_table_tree_ranks(&draft->nodes, counts, compare_siblings, draft, &tree->node_count);
    tree->nodes = row_table_arrange(&draft->nodes, ranks);
    for (int32_t i = 0; i < place_count; i++)
        places[i] = ranks[places[i]];
    for (int32_t i = 0; i < tree->node_count; i++) {
        struct tree_node *node = &tree->nodes[i];
        node->end = i + 1;
        tree->total += node->self;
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

struct function_tree *function_tree_new_with_places(const struct profile *profile, unsigned flags,
                                                    int32_t *places)
{
    struct draft_tree draft = start(profile, flags);
    grow(&draft, places);
    if (!(flags & TREE_BY_NAME) && row_table_count(&draft.functions) > 0) {
        struct tree_function *first = row_table_at(&draft.functions, 0);
        name_overloads(first, first + row_table_count(&draft.functions));
        mark_namesakes(first, first + row_table_count(&draft.functions));
    }
    return finish(&draft, places, profile->node_count);
}

struct function_tree *function_tree_new(const struct profile *profile, unsigned flags)
{
    g_autofree int32_t *places = g_new0(int32_t, profile->node_count + 1);
    return function_tree_new_with_places(profile, flags, places);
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
    return callers;
}

void function_tree_free(struct function_tree *tree)
{
    if (!tree)
        return;
    g_free(tree->functions);
    g_free(tree->nodes);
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
