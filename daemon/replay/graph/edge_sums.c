#include "daemon/replay/graph/edge_sums.h"

#include "daemon/image/functions.h"
#include "proto/wire.h"

/* A range from `first` to `last`, or a branch from the one to the other. */
struct edge {
    const struct dso *dso;
    uint64_t first;
    uint64_t last; /* NO_OFFSET for a branch that leaves the image or the trace */
    enum {
        EDGE_RANGE,
        EDGE_CUT_RANGE,
        EDGE_BRANCH
    } kind;
    bool privileged;
    uint8_t branch_kind; /* an enum block_kind */
    uint32_t instructions;
    uint64_t count;
    uint64_t taken;
};

struct edge_sums {
    GHashTable *set;
};

static guint hash_edge(const void *pointer)
{
    const struct edge *edge = pointer;
    return (guint)((edge->first * 31 + edge->last) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_edges(const void *left, const void *right)
{
    const struct edge *a = left;
    const struct edge *b = right;
    if (a->dso != b->dso) {
        int order = g_strcmp0(a->dso->path.text, b->dso->path.text);
        order = order ? order : g_strcmp0(a->dso->build_id, b->dso->build_id);
        return order ? order : compare_numbers((uintptr_t)a->dso, (uintptr_t)b->dso);
    }
    if (a->first != b->first)
        return compare_numbers(a->first, b->first);
    return a->last != b->last ? compare_numbers(a->last, b->last)
                              : compare_numbers(a->kind, b->kind);
}

static gboolean edges_equal(const void *left, const void *right)
{
    return compare_edges(left, right) == 0;
}

struct edge_sums *edge_sums_new(void)
{
    struct edge_sums *edges = g_new(struct edge_sums, 1);
    edges->set = g_hash_table_new_full(hash_edge, edges_equal, g_free, NULL);
    return edges;
}

static struct edge *find_edge(struct edge_sums *edges, struct edge like)
{
    struct edge *edge = g_hash_table_lookup(edges->set, &like);
    if (!edge)
        g_hash_table_add(edges->set, edge = g_memdup2(&like, sizeof like));
    return edge;
}

static struct edge *find_branch(struct edge_sums *edges, const struct cell *from, uint64_t target)
{
    const struct flow_code *code = cell_code(from);
    return find_edge(edges, (struct edge){code->dso, block_last_offset(cell_block(from)), target,
                                          EDGE_BRANCH, code->privileged,
                                          .branch_kind = cell_block(from)->kind});
}

static uint64_t direct_target(const struct block *block)
{
    return block->offset + (uint64_t)(int64_t)block->target;
}

void edge_sums_add_cell(struct edge_sums *edges, const struct cell *cell, uint64_t count,
                        uint64_t taken)
{
    const struct block *block = cell_block(cell);
    const struct flow_code *code = cell_code(cell);
    struct edge *range =
        find_edge(edges, (struct edge){code->dso, block->offset, block_last_offset(block),
                                       block->kind == BLOCK_PLAIN ? EDGE_CUT_RANGE : EDGE_RANGE,
                                       code->privileged, .instructions = block->instructions});
    range->count += count;
    range->taken += taken;
    /* A plain step has no count of its own: it is what the cell's moves leave over. */
    if (taken > 0 && !block->indirect)
        find_branch(edges, cell, direct_target(block))->count += taken;
}

void edge_sums_add_move(struct edge_sums *edges, const struct move *move, uint64_t count)
{
    const struct cell *from = move_source(move);
    const struct block *block = cell_block(from);
    if (!(move->key.word & FLOW_TAKEN))
        return;
    if (!block->indirect)
        find_branch(edges, from, direct_target(block))->count -= count;
    flow_word word = move->key.word;
    uint64_t target = NO_OFFSET;
    if (move->code && move->code->dso == cell_code(from)->dso)
        target = word & FLOW_EVENT ? word >> 2 : flow_block(word)->offset;
    find_branch(edges, from, target)->count += count;
}

static const char *name_of_kind(enum block_kind kind)
{
    if (kind == BLOCK_CALL)
        return "call";
    return kind == BLOCK_JUMP ? "jump" : "return";
}

static json_t *describe_edge(const struct edge *edge)
{
    const struct image *image = edge->dso->image;
    json_t *first = wire_hex(link_address(image, edge->first));
    json_t *last =
        edge->last == NO_OFFSET ? json_null() : wire_hex(link_address(image, edge->last));
    if (edge->kind == EDGE_BRANCH)
        return json_pack("{so so sI ss}", "from", first, "to", last, "count",
                         (json_int_t)edge->count, "kind", name_of_kind(edge->branch_kind));
    return json_pack("{so so si sI sI sb so*}", "first", first, "last", last, "instructions",
                     edge->instructions, "count", (json_int_t)edge->count, "taken",
                     (json_int_t)edge->taken, "cut", edge->kind == EDGE_CUT_RANGE, "landing_pad",
                     image_is_landing_pad(image, edge->first) ? json_true() : NULL);
}

json_t *edge_sums_finish(struct edge_sums *edges, struct locations *locations)
{
    json_t *images = json_array();
    json_t *image = NULL;
    const struct dso *dso = NULL;
    GList *sorted = g_list_sort(g_hash_table_get_keys(edges->set), compare_edges);
    for (const GList *link = sorted; link; link = link->next) {
        const struct edge *edge = link->data;
        /* A range of time can hold a branch's arrival and not the block before it. */
        if ((int64_t)edge->count <= 0)
            continue;
        if (!image || edge->dso != dso) {
            dso = edge->dso;
            image =
                json_pack("{sI s[] s[]}", "image",
                          locations_image(locations, dso, edge->privileged), "ranges", "branches");
            json_array_append_new(images, image);
        }
        json_array_append_new(
            json_object_get(image, edge->kind == EDGE_BRANCH ? "branches" : "ranges"),
            describe_edge(edge));
    }
    g_list_free(sorted);
    g_hash_table_unref(edges->set);
    g_free(edges);
    return images;
}
