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

enum {
    RECENT_BITS = 15,
    /* More than the numbers of any one node, cell or move take. */
    ITEM_ROOM = 128,
};

/* Gives each key an index in a list. Most keys come many times, so recent ones are cached. */
struct numbering {
    GArray *list;
    GHashTable *indexes;
    unsigned recent_bits;
    struct recent {
        uint64_t key;
        uint64_t index_plus_one;
    } * recent;
};

struct freezer {
    struct frozen *frozen;
    GString *numbers;
    char *at; /* where the next number goes */
    struct numbering values;
    struct numbering codes;
    uint32_t last_node;
    uint32_t last_cell;
};

/* Call before each node, cell or move. */
static inline void make_room(struct freezer *freezer)
{
    GString *numbers = freezer->numbers;
    size_t used = (size_t)(freezer->at - numbers->str);
    if (used + ITEM_ROOM > numbers->len)
        freezer->at = g_string_set_size(numbers, used + used / 2 + ITEM_ROOM)->str + used;
}

static inline void put(struct freezer *freezer, uint64_t number)
{
    char *at = freezer->at;
    for (; number >= 0x80; number >>= 7)
        *at++ = (char)(number | 0x80);
    *at++ = (char)number;
    freezer->at = at;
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

static struct numbering numbering_of(GArray *list, uint32_t expected)
{
    unsigned bits = MIN(g_bit_storage(expected), RECENT_BITS);
    return (struct numbering){list, g_hash_table_new(NULL, NULL), bits,
                              g_new0(struct recent, 1U << bits)};
}

static void numbering_clear(struct numbering *numbering)
{
    g_hash_table_unref(numbering->indexes);
    g_free(numbering->recent);
}

static guint find_or_append(struct numbering *numbering, uint64_t key, const void *item)
{
    void *index = NULL;
    if (!g_hash_table_lookup_extended(numbering->indexes, (void *)key, NULL, &index)) {
        index = GUINT_TO_POINTER(numbering->list->len);
        g_hash_table_insert(numbering->indexes, (void *)key, index);
        g_array_append_vals(numbering->list, item, 1);
    }
    return GPOINTER_TO_UINT(index);
}

/* Writes the item's index in the list, and adds it to the list if its key is new. */
static inline void put_listed(struct freezer *freezer, struct numbering *numbering, uint64_t key,
                              const void *item)
{
    struct recent *recent =
        &numbering->recent[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - numbering->recent_bits)];
    if (recent->key != key || recent->index_plus_one == 0)
        *recent = (struct recent){key, find_or_append(numbering, key, item) + 1};
    put(freezer, recent->index_plus_one - 1);
}

static void put_value(struct freezer *freezer, flow_word value)
{
    put_listed(freezer, &freezer->values, value, &value);
}

static void put_code(struct freezer *freezer, const struct flow_code *code)
{
    if (code)
        put_listed(freezer, &freezer->codes, (uintptr_t)code, code);
    else
        put(freezer, 0);
}

static void put_node(const void *item, void *user_data)
{
    const struct node *node = item;
    struct freezer *freezer = user_data;
    if (!node->parent)
        return;
    make_room(freezer);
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
    make_room(freezer);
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
    make_room(freezer);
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
    g_autoptr(GString) numbers = g_string_new(NULL);
    struct freezer freezer = {
        .frozen = frozen,
        .numbers = numbers,
        .at = numbers->str,
        .values = numbering_of(frozen->values, graph->cells.count),
        .codes = numbering_of(frozen->codes, 16 * g_hash_table_size(graph->codes)),
    };
    arena_for_each(&graph->nodes, put_node, &freezer);
    arena_for_each(&graph->cells, put_cell, &freezer);
    arena_for_each(&graph->moves, put_move, &freezer);
    numbering_clear(&freezer.values);
    numbering_clear(&freezer.codes);
    g_string_truncate(numbers, (size_t)(freezer.at - numbers->str));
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

/* Reads the numbers back. Nodes and cells refer to each other by their numbers. */
struct reader {
    const struct frozen *frozen;
    const uint8_t *at;
    uint32_t last_node;
    uint32_t last_cell;
};

struct frozen_node {
    uint32_t parent;
    uint32_t last_call;
    const struct flow_code *code;
    const struct function *function;
    uint64_t site;
    uint8_t entry;
    uint8_t mode;
    uint64_t calls;
};

struct frozen_cell {
    uint32_t node;
    flow_word word;
    uint64_t counts[2];
};

struct frozen_move {
    uint32_t cell;
    flow_word word;
    const struct flow_code *code;
    uint64_t count;
    uint32_t entered; /* the node whose calls it counts; or 0 */
};

static struct reader reader_of(const struct frozen *frozen)
{
    return (struct reader){.frozen = frozen, .at = g_bytes_get_data(frozen->numbers, NULL)};
}

static inline flow_word take_value(struct reader *reader)
{
    return g_array_index(reader->frozen->values, flow_word, take(&reader->at));
}

static inline const struct flow_code *take_code(struct reader *reader)
{
    uint64_t index = take(&reader->at);
    return index == 0 ? NULL : &g_array_index(reader->frozen->codes, struct flow_code, index);
}

static inline struct frozen_node take_node(struct reader *reader, uint32_t number)
{
    struct frozen_node node;
    node.parent = number - (uint32_t)take(&reader->at);
    node.last_call = number - (uint32_t)take(&reader->at);
    node.code = &g_array_index(reader->frozen->codes, struct flow_code, take(&reader->at));
    node.function = (const struct function *)take_value(reader);
    node.site = take_value(reader);
    uint64_t kinds = take(&reader->at);
    node.entry = kinds & 7;
    node.mode = (uint8_t)(kinds >> 3);
    node.calls = take(&reader->at);
    return node;
}

static inline struct frozen_cell take_cell(struct reader *reader)
{
    struct frozen_cell cell;
    cell.node = take_near(&reader->at, &reader->last_node);
    cell.word = take_value(reader);
    cell.counts[0] = take(&reader->at);
    cell.counts[1] = take(&reader->at);
    return cell;
}

static inline struct frozen_move take_move(struct reader *reader)
{
    struct frozen_move move;
    move.cell = take_near(&reader->at, &reader->last_cell);
    move.word = take_value(reader);
    move.code = take_code(reader);
    uint64_t count = take(&reader->at);
    move.count = count / 2;
    move.entered = count & 1 ? take_near(&reader->at, &reader->last_node) : 0;
    return move;
}

static const struct flow_code *intern_code(struct graph *graph, struct flow_code code,
                                           bool anywhere)
{
    code.bias = anywhere ? 0 : code.bias;
    return graph_intern_code(graph, &code);
}

void frozen_add_to(const struct frozen *frozen, struct graph *graph, bool anywhere)
{
    g_autofree struct node **nodes = g_new0(struct node *, frozen->node_count + 1);
    g_autofree struct cell **cells = g_new0(struct cell *, frozen->cell_count + 1);
    struct reader reader = reader_of(frozen);
    nodes[0] = graph->root;
    for (uint32_t number = 1; number <= frozen->node_count; number++) {
        struct frozen_node node = take_node(&reader, number);
        struct node like = {
            .parent = nodes[node.parent],
            .code = intern_code(graph, *node.code, anywhere),
            .function = node.function,
            .site = node.site,
            .entry = node.entry,
            .mode = node.mode,
            .last_call = nodes[node.last_call], /* still NULL if that is the node itself */
        };
        nodes[number] = graph_node(graph, &like);
        nodes[number]->calls += node.calls;
    }
    for (uint32_t number = 0; number < frozen->cell_count; number++) {
        struct frozen_cell cell = take_cell(&reader);
        cells[number] = graph_cell(graph, nodes[cell.node], cell.word);
        cells[number]->counts[0] += cell.counts[0];
        cells[number]->counts[1] += cell.counts[1];
    }
    for (uint32_t number = 0; number < frozen->move_count; number++) {
        struct frozen_move move = take_move(&reader);
        const struct flow_code *code = move.code ? intern_code(graph, *move.code, anywhere) : NULL;
        graph_move(graph, cells[move.cell], move.word, code)->count += move.count;
        if (move.entered)
            nodes[move.entered]->calls += move.count;
    }
}

static void copy_nodes(struct reader *reader, struct thread_profile *profile)
{
    profile->nodes[0] = (struct counted_node){0};
    for (uint32_t number = 1; number < profile->node_count; number++) {
        struct frozen_node node = take_node(reader, number);
        profile->nodes[number] = (struct counted_node){
            .dso = node.code->dso,
            .function = node.function,
            .site = node.site,
            .calls = node.calls,
            .parent = node.parent,
            .mode = node.mode,
            .privileged = node.code->privileged,
            .is_unrooted = node.parent == 0 && node.entry != ENTRY_FIRST,
        };
    }
}

struct thread_profile *frozen_copy_profile(const struct frozen *frozen, struct profile_parts parts)
{
    struct thread_profile *profile =
        thread_profile_new(parts, frozen->node_count + 1, frozen->cell_count, frozen->move_count);
    struct reader reader = reader_of(frozen);
    copy_nodes(&reader, profile);
    /* For each cell, the start of the branches that leave it. */
    g_autofree struct counted_branch *sources =
        parts.edges ? g_new(struct counted_branch, frozen->cell_count) : NULL;
    for (uint32_t number = 0; number < frozen->cell_count; number++) {
        struct frozen_cell cell = take_cell(&reader);
        thread_profile_add_block(profile, cell.word, cell.node, cell.counts[0], cell.counts[1]);
        if (sources)
            sources[number] =
                (struct counted_branch){.block = flow_block(cell.word), .node = cell.node};
    }
    for (uint32_t number = 0; number < frozen->move_count; number++) {
        struct frozen_move move = take_move(&reader);
        if (move.entered)
            profile->nodes[move.entered].calls += move.count;
        if (!sources || !(move.word & FLOW_TAKEN))
            continue;
        struct counted_branch branch = sources[move.cell];
        branch.target = graph_branch_target(profile->nodes[branch.node].dso, move.word, move.code);
        branch.count = move.count;
        thread_profile_add_branch(profile, branch);
    }
    return profile;
}
