#include "daemon/replay/graph/graph.h"

#include <string.h>

enum {
    /* Most threads are small, so slabs start small. */
    FIRST_SLAB_ITEMS = 16,
    MAX_SLAB_DOUBLINGS = 7,
    /* What an item costs in the table that finds it, on average. */
    INDEX_BYTES = 24,
    CACHE_LINE = 64,
};

static struct move no_move;
struct cell graph_no_cell = {.next = {&graph_no_cell, &graph_no_cell}, .move = &no_move};

static size_t slab_items(guint slab)
{
    return (size_t)FIRST_SLAB_ITEMS << MIN(slab, MAX_SLAB_DOUBLINGS);
}

static struct arena arena_new(size_t item_size)
{
    return (struct arena){g_ptr_array_new_with_free_func(g_free), item_size, 0, 0};
}

/*
 * Items start on a cache line. Slabs are aligned here, because glibc cannot fit an aligned
 * allocation into the hole that one of the same size has left, and the heap would grow.
 */
static char *slab_start(const struct arena *arena, guint slab)
{
    char *memory = arena->slabs->pdata[slab];
    return memory + -(uintptr_t)memory % CACHE_LINE;
}

static void *arena_take(struct graph *graph, struct arena *arena)
{
    guint slabs = arena->slabs->len;
    if (slabs == 0 || arena->used == slab_items(slabs - 1)) {
        size_t cost = slab_items(slabs) * (arena->item_size + INDEX_BYTES);
        budget_charge(graph->budget, RESOURCE_PROFILE_BYTES, cost);
        graph->charged += cost;
        g_ptr_array_add(arena->slabs,
                        g_malloc(slab_items(slabs++) * arena->item_size + CACHE_LINE));
        arena->used = 0;
    }
    arena->count++;
    return slab_start(arena, slabs - 1) + arena->item_size * arena->used++;
}

void arena_for_each(const struct arena *arena, void (*visit)(const void *item, void *user_data),
                    void *user_data)
{
    for (guint slab = 0; slab < arena->slabs->len; slab++) {
        size_t items = slab + 1 < arena->slabs->len ? slab_items(slab) : arena->used;
        for (size_t i = 0; i < items; i++)
            visit(slab_start(arena, slab) + arena->item_size * i, user_data);
    }
}

static guint hash_node(const void *pointer)
{
    const struct node *node = pointer;
    return cell_table_hash(
        (struct cell_table_key){node->parent, (uintptr_t)node->function + (node->site << 20)});
}

static gboolean nodes_equal(const void *left, const void *right)
{
    const struct node *a = left;
    const struct node *b = right;
    return a->parent == b->parent && a->code == b->code && a->function == b->function &&
           a->site == b->site && a->entry == b->entry;
}

static guint hash_code(const void *pointer)
{
    const struct flow_code *code = pointer;
    return cell_table_hash((struct cell_table_key){(void *)code->dso, code->bias});
}

static gboolean codes_equal(const void *left, const void *right)
{
    return flow_codes_equal(left, right);
}

void graph_init(struct graph *graph, struct budget *budget, uint32_t max_depth)
{
    *graph = (struct graph){
        .max_depth = max_depth,
        .tallies = g_ptr_array_new(),
        .budget = budget,
        .nodes = arena_new(sizeof(struct node)),
        .cells = arena_new(sizeof(struct cell)),
        .moves = arena_new(sizeof(struct move)),
        .node_set = g_hash_table_new(hash_node, nodes_equal),
        .codes = g_hash_table_new_full(hash_code, codes_equal, g_free, NULL),
    };
    graph->root = arena_take(graph, &graph->nodes);
    *graph->root = (struct node){.code = graph_intern_code(graph, &(struct flow_code){0}),
                                 .last_call = graph->root};
}

void graph_clear(struct graph *graph)
{
    cell_table_pool_clear(&graph->tables);
    g_hash_table_unref(graph->node_set);
    g_hash_table_unref(graph->codes);
    g_ptr_array_unref(graph->nodes.slabs);
    g_ptr_array_unref(graph->cells.slabs);
    g_ptr_array_unref(graph->moves.slabs);
    g_ptr_array_unref(graph->tallies);
    budget_give(graph->budget, RESOURCE_PROFILE_BYTES, graph->charged);
}

const struct flow_code *graph_intern_new_code(struct graph *graph, const struct flow_code *code)
{
    struct flow_code *interned = g_hash_table_lookup(graph->codes, code);
    if (!interned)
        g_hash_table_add(graph->codes, interned = g_memdup2(code, sizeof *code));
    return graph->recent_codes[graph_code_slot(code)] = interned;
}

struct cell *graph_cell(struct graph *graph, struct node *node, flow_word word)
{
    struct cell_table_key key = {node, word & ~(flow_word)FLOW_TAKEN};
    struct cell *cell =
        (struct cell *)cell_table_find(node->table, key, &(uint32_t){cell_table_hash(key)});
    if (cell)
        return cell;
    cell = arena_take(graph, &graph->cells);
    *cell = graph_no_cell;
    cell->key = key;
    cell->number = graph->cells.count - 1;
    node->table = cell_table_add(&graph->tables, node->table, &cell->key);
    return cell;
}

struct move *graph_move(struct graph *graph, struct cell *from, flow_word word,
                        const struct flow_code *code)
{
    struct move *move = graph_find_move(from, word, code);
    if (move)
        return move;
    move = arena_take(graph, &graph->moves);
    *move = (struct move){{from, word}, code, .number = graph->moves.count - 1};
    cell_node(from)->table = cell_table_add(&graph->tables, cell_node(from)->table, &move->key);
    return move;
}

struct node *graph_node(struct graph *graph, const struct node *like)
{
    struct node *node = g_hash_table_lookup(graph->node_set, like);
    if (node)
        return node;
    struct node wanted = *like;
    if (wanted.parent != graph->root && (wanted.parent->depth >= graph->max_depth ||
                                         budget_is_spent(graph->budget, RESOURCE_PROFILE_BYTES))) {
        graph->refusals++;
        wanted.parent = graph->root;
        wanted.site = NO_SITE;
        wanted.entry = ENTRY_UNSEEN;
        wanted.last_call = NULL;
        node = g_hash_table_lookup(graph->node_set, &wanted);
        if (node)
            return node;
    }
    node = arena_take(graph, &graph->nodes);
    *node = wanted;
    node->number = graph->nodes.count - 1;
    node->depth = wanted.parent->depth + 1;
    node->last_call = wanted.last_call ? wanted.last_call : node;
    g_hash_table_add(graph->node_set, node);
    return node;
}

void graph_add_to_tallies(struct graph *graph, uint32_t number, enum tally_column column)
{
    guint index = number * TALLY_COLUMNS + column;
    for (guint i = 0; i < graph->tallies->len; i++) {
        GArray *tally = graph->tallies->pdata[i];
        if (index >= tally->len)
            g_array_set_size(tally, index + 1);
        g_array_index(tally, uint64_t, index)++;
    }
}

/* The state of graph_copy_profile(). */
struct copying {
    struct thread_profile *profile;
    const GArray *tally;
};

static uint64_t read_count(const struct copying *copying, uint64_t count, uint32_t number,
                           enum tally_column column)
{
    guint index = number * TALLY_COLUMNS + column;
    if (!copying->tally)
        return count;
    return index < copying->tally->len ? g_array_index(copying->tally, uint64_t, index) : 0;
}

static void copy_node(const void *item, void *user_data)
{
    const struct node *node = item;
    const struct copying *copying = user_data;
    copying->profile->nodes[node->number] = (struct counted_node){
        .dso = node->code->dso,
        .function = node->function,
        .site = node->site,
        .calls = read_count(copying, node->calls, node->number, TALLY_CALLS),
        .parent = node->parent ? node->parent->number : 0,
        .mode = node->mode,
        .privileged = node->code->privileged,
        .is_unrooted = node_is_unrooted(node),
    };
}

static void copy_cell(const void *item, void *user_data)
{
    const struct cell *cell = item;
    const struct copying *copying = user_data;
    thread_profile_add_block(copying->profile, cell->key.word, cell_node(cell)->number,
                             read_count(copying, cell->counts[0], cell->number, TALLY_NOT_TAKEN),
                             read_count(copying, cell->counts[1], cell->number, TALLY_TAKEN));
}

uint64_t graph_branch_target(const struct dso *from, flow_word word, const struct flow_code *code)
{
    if (!code || code->dso != from)
        return NO_OFFSET;
    return word & FLOW_EVENT ? word >> 2 : flow_block(word)->offset;
}

static void copy_move(const void *item, void *user_data)
{
    const struct move *move = item;
    const struct copying *copying = user_data;
    struct thread_profile *profile = copying->profile;
    const struct cell *from = move_source(move);
    uint64_t count = read_count(copying, move->count, move->number, TALLY_MOVE);
    if (move->enters)
        profile->nodes[cell_node(move->to)->number].calls += count;
    if (!profile->branches || !(move->key.word & FLOW_TAKEN))
        return;
    uint64_t target = graph_branch_target(cell_code(from)->dso, move->key.word, move->code);
    thread_profile_add_branch(
        profile, (struct counted_branch){cell_block(from), target, count, cell_node(from)->number});
}

struct thread_profile *graph_copy_profile(const struct graph *graph, const GArray *tally,
                                          struct profile_parts parts)
{
    struct copying copying = {
        thread_profile_new(parts, graph->nodes.count, graph->cells.count, graph->moves.count),
        tally};
    arena_for_each(&graph->nodes, copy_node, &copying);
    arena_for_each(&graph->cells, copy_cell, &copying);
    arena_for_each(&graph->moves, copy_move, &copying);
    return copying.profile;
}
