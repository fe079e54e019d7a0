#include "daemon/replay/graph/frozen.h"

/* The nodes, then the cells, then the moves, each as a few numbers with seven bits in a byte. */
struct frozen {
    struct budget *budget;
    size_t charged;
    uint32_t node_count; /* without the root */
    uint32_t cell_count;
    uint32_t move_count;
    GArray *values; /* the pointers and words that the numbers stand for */
    GArray *codes;  /* index 0 stands for none */
    GBytes *numbers;
};

struct freezer {
    struct frozen *frozen;
    GString *numbers;
    GHashTable *value_indexes;
    GHashTable *code_indexes;
    uint32_t last_node;
    uint32_t last_cell;
};

static void put(struct freezer *freezer, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        g_string_append_c(freezer->numbers, (char)(number | 0x80));
    g_string_append_c(freezer->numbers, (char)number);
}

static uint64_t take(const uint8_t **at)
{
    uint64_t number = 0;
    unsigned shift = 0;
    for (; **at & 0x80; shift += 7)
        number |= (uint64_t)(*(*at)++ & 0x7f) << shift;
    return number | (uint64_t) * (*at)++ << shift;
}

/* Writes a number as its distance from the last one, which is mostly small. */
static void put_near(struct freezer *freezer, uint32_t number, uint32_t *last)
{
    put(freezer,
        number >= *last ? 2 * (uint64_t)(number - *last) : 2 * (uint64_t)(*last - number) - 1);
    *last = number;
}

static uint32_t take_near(const uint8_t **at, uint32_t *last)
{
    uint64_t step = take(at);
    return *last += (uint32_t)(step & 1 ? ~(step / 2) : step / 2);
}

/* Writes the item's index in the list, and adds it to the list if it is new. */
static void put_listed(struct freezer *freezer, GHashTable *indexes, const void *key, GArray *list,
                       const void *item)
{
    void *index = NULL;
    if (!g_hash_table_lookup_extended(indexes, key, NULL, &index)) {
        g_hash_table_insert(indexes, (void *)key, index = GUINT_TO_POINTER(list->len));
        g_array_append_vals(list, item, 1);
    }
    put(freezer, GPOINTER_TO_UINT(index));
}

static void put_value(struct freezer *freezer, flow_word value)
{
    put_listed(freezer, freezer->value_indexes, (void *)value, freezer->frozen->values, &value);
}

static void put_code(struct freezer *freezer, const struct flow_code *code)
{
    if (code)
        put_listed(freezer, freezer->code_indexes, code, freezer->frozen->codes, code);
    else
        put(freezer, 0);
}

static void put_node(const void *item, void *user_data)
{
    const struct node *node = item;
    struct freezer *freezer = user_data;
    if (!node->parent)
        return;
    put(freezer, node->number - node->parent->number);
    put(freezer, node->number - node->last_call->number);
    put_code(freezer, node->code);
    put_value(freezer, (uintptr_t)node->function);
    put_value(freezer, node->site);
    put(freezer, (uint64_t)node->mode << 3 | node->entry);
    put(freezer, node->calls);
    freezer->frozen->node_count++;
}

static void put_cell(const void *item, void *user_data)
{
    const struct cell *cell = item;
    struct freezer *freezer = user_data;
    put_near(freezer, cell_node(cell)->number, &freezer->last_node);
    put_value(freezer, cell->key.word);
    put(freezer, cell->counts[0]);
    put(freezer, cell->counts[1]);
    freezer->frozen->cell_count++;
}

static void put_move(const void *item, void *user_data)
{
    const struct move *move = item;
    struct freezer *freezer = user_data;
    put_near(freezer, move_source(move)->number, &freezer->last_cell);
    put_value(freezer, move->key.word);
    put_code(freezer, move->code);
    put(freezer, 2 * move->count + move->enters);
    if (move->enters)
        put_near(freezer, cell_node(move->to)->number, &freezer->last_node);
    freezer->frozen->move_count++;
}

struct frozen *frozen_new(const struct graph *graph)
{
    struct frozen *frozen = g_new0(struct frozen, 1);
    frozen->values = g_array_new(false, false, sizeof(flow_word));
    frozen->codes = g_array_set_size(g_array_new(false, true, sizeof(struct flow_code)), 1);
    g_autoptr(GHashTable) value_indexes = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) code_indexes = g_hash_table_new(NULL, NULL);
    g_autoptr(GString) numbers = g_string_new(NULL);
    struct freezer freezer = {frozen, numbers, value_indexes, code_indexes, 0, 0};
    arena_for_each(&graph->nodes, put_node, &freezer);
    arena_for_each(&graph->cells, put_cell, &freezer);
    arena_for_each(&graph->moves, put_move, &freezer);
    frozen->numbers = g_bytes_new(numbers->str, numbers->len + 1);
    frozen->budget = graph->budget;
    frozen->charged = numbers->len + frozen->values->len * sizeof(flow_word);
    budget_charge(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->charged);
    return frozen;
}

void frozen_free(struct frozen *frozen)
{
    if (!frozen)
        return;
    budget_give(frozen->budget, RESOURCE_PROFILE_BYTES, frozen->charged);
    g_array_unref(frozen->values);
    g_array_unref(frozen->codes);
    g_bytes_unref(frozen->numbers);
    g_free(frozen);
}

struct thaw {
    const struct frozen *frozen;
    struct graph *graph;
    bool anywhere;
    const uint8_t *at;
    struct node **nodes;
    struct cell **cells;
    uint32_t last_node;
    uint32_t last_cell;
};

static flow_word take_value(struct thaw *thaw)
{
    return g_array_index(thaw->frozen->values, flow_word, take(&thaw->at));
}

static const struct flow_code *take_code(struct thaw *thaw)
{
    uint64_t index = take(&thaw->at);
    struct flow_code code = g_array_index(thaw->frozen->codes, struct flow_code, index);
    code.bias = thaw->anywhere ? 0 : code.bias;
    return index == 0 ? NULL : graph_intern_code(thaw->graph, &code);
}

static void take_node(struct thaw *thaw, uint32_t number)
{
    struct node like = {.parent = thaw->nodes[number - take(&thaw->at)]};
    like.last_call = thaw->nodes[number - take(&thaw->at)];
    like.code = take_code(thaw);
    like.function = (const struct function *)take_value(thaw);
    like.site = take_value(thaw);
    uint64_t kinds = take(&thaw->at);
    like.entry = kinds & 7;
    like.mode = (uint8_t)(kinds >> 3);
    thaw->nodes[number] = graph_node(thaw->graph, &like);
    thaw->nodes[number]->calls += take(&thaw->at);
}

static void take_cell(struct thaw *thaw, uint32_t number)
{
    struct node *node = thaw->nodes[take_near(&thaw->at, &thaw->last_node)];
    struct cell *cell = thaw->cells[number] = graph_cell(thaw->graph, node, take_value(thaw));
    cell->counts[0] += take(&thaw->at);
    cell->counts[1] += take(&thaw->at);
}

static void take_move(struct thaw *thaw)
{
    struct cell *from = thaw->cells[take_near(&thaw->at, &thaw->last_cell)];
    flow_word word = take_value(thaw);
    struct move *move = graph_move(thaw->graph, from, word, take_code(thaw));
    uint64_t count = take(&thaw->at);
    move->count += count / 2;
    if (count & 1)
        thaw->nodes[take_near(&thaw->at, &thaw->last_node)]->calls += count / 2;
}

void frozen_add_to(const struct frozen *frozen, struct graph *graph, bool anywhere)
{
    g_autofree struct node **nodes = g_new0(struct node *, frozen->node_count + 1);
    g_autofree struct cell **cells = g_new0(struct cell *, frozen->cell_count + 1);
    struct thaw thaw = {frozen, graph, anywhere, g_bytes_get_data(frozen->numbers, NULL),
                        nodes,  cells, 0,        0};
    nodes[0] = graph->root;
    for (uint32_t number = 1; number <= frozen->node_count; number++)
        take_node(&thaw, number);
    for (uint32_t number = 0; number < frozen->cell_count; number++)
        take_cell(&thaw, number);
    for (uint32_t number = 0; number < frozen->move_count; number++)
        take_move(&thaw);
}
