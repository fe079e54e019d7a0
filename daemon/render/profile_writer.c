#include "daemon/render/profile_writer.h"

#include "daemon/render/line_groups.h"
#include "daemon/replay/graph/edge_sums.h"
#include "daemon/replay/stack/places.h"

enum {
    MAX_COLUMNS = 6,
    NO_INDEX = -1,
};

struct profile_writer {
    struct json_writer *json;
    const struct profile_options *options;
    struct links *links;
    struct label_filter filter;
    struct locations *locations;
    struct line_groups *line_groups;
    struct edge_sums *edges; /* or NULL */
    /* A table's columns are filled side by side, and then written one after the other. */
    struct json_writer columns[MAX_COLUMNS];
};

struct profile_writer *profile_writer_new(struct json_writer *json, const char *key,
                                          const struct profile_head *head,
                                          const struct profile_options *options,
                                          struct links *links, const struct filter *filter)
{
    struct profile_writer *writer = g_new0(struct profile_writer, 1);
    writer->json = json;
    writer->options = options;
    writer->locations = locations_new(&options->naming, options->max_size);
    writer->line_groups = line_groups_new(writer->locations, &options->naming);
    writer->edges = options->parts.edges ? edge_sums_new(links) : NULL;
    writer->links = links;
    writer->filter = (struct label_filter){filter, &links->labels, NULL};
    json_writer_begin_object(json, key);
    json_writer_text(json, "capture", head->capture);
    json_writer_number(json, "id", (int64_t)head->capture_id);
    json_writer_tree(json, "labels", head->labels);
    json_writer_begin_array(json, "threads");
    return writer;
}

static void begin_columns(struct profile_writer *writer, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_writer_begin_array(&writer->columns[i], NULL);
}

static void add_row(struct profile_writer *writer, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_writer_number(&writer->columns[i], NULL, numbers[i]);
}

static void end_columns(struct profile_writer *writer, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        json_writer_end_array(&writer->columns[i]);
        json_writer_move(writer->json, keys[i], &writer->columns[i]);
    }
}

/* Writes the nodes that are shown, and sets rows[i] to the row of node i. */
static void write_nodes(struct profile_writer *writer, const struct thread_profile *profile,
                        int32_t *rows)
{
    static const char *const keys[] = {"parents", "functions",    "sites",
                                       "calls",   "instructions", "unrooted"};
    struct json_writer *unrooted = &writer->columns[G_N_ELEMENTS(keys) - 1]; /* a list of rows */
    begin_columns(writer, G_N_ELEMENTS(keys));
    int32_t count = 0;
    rows[ROOT_NODE] = NO_INDEX;
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        const struct counted_node *node = &profile->nodes[i];
        if (!rows[i])
            continue;
        rows[i] = count++;
        const struct label_key *label = &labels_get(&writer->links->labels, node->label)->key;
        const struct label_key *parent =
            node->parent == ROOT_NODE
                ? NULL
                : &labels_get(&writer->links->labels, profile->nodes[node->parent].label)->key;
        int64_t function = locations_place(writer->locations, label->dso,
                                           label->function ? label->function->offset : NO_OFFSET,
                                           label->mode, label->privileged);
        int64_t site = NO_INDEX;
        if (label->site != NO_OFFSET && parent && parent->dso)
            site = locations_place(writer->locations, parent->dso, label->site, parent->mode,
                                   parent->privileged);
        int64_t numbers[] = {rows[node->parent], function, site, (int64_t)node->counts.calls,
                             (int64_t)node->counts.instructions};
        add_row(writer, numbers, G_N_ELEMENTS(numbers));
        if (!parent && label->entry != ENTRY_FIRST && label->entry != ENTRY_MERGED)
            json_writer_number(unrooted, NULL, rows[i]);
    }
    end_columns(writer, keys, G_N_ELEMENTS(keys));
}

struct counted_block {
    const struct block *block;
    uint64_t count;
};

static int compare_blocks(const void *left, const void *right)
{
    const struct block *a = ((const struct counted_block *)left)->block;
    const struct block *b = ((const struct counted_block *)right)->block;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->variant > b->variant) - (a->variant < b->variant);
}

static void add_blocks(const struct profile_writer *writer, struct link_count entry, GArray *blocks)
{
    const struct link *link = links_get(writer->links, entry.link);
    const struct run *run = link_has_run(link) ? flow_run(link->key.words) : NULL;
    for (unsigned i = 0; run && i < run->count; i++)
        g_array_append_vals(blocks, &(struct counted_block){run->blocks[i], entry.count}, 1);
}

static void write_blocks_of_node(struct profile_writer *writer, const struct counted_node *node,
                                 int32_t row, GArray *blocks)
{
    const struct label_key *label = &labels_get(&writer->links->labels, node->label)->key;
    g_array_sort(blocks, compare_blocks);
    const struct counted_block *list = (const void *)blocks->data;
    uint64_t count = 0;
    for (guint i = 0; i < blocks->len; i++) {
        count += list[i].count;
        if (i + 1 < blocks->len && list[i + 1].block == list[i].block)
            continue;
        const struct line_group *group =
            line_groups_of(writer->line_groups, label->dso, list[i].block, label->privileged);
        for (; group->instructions > 0; group++) {
            int64_t numbers[] = {row, group->location, (int64_t)(count * group->instructions)};
            add_row(writer, numbers, G_N_ELEMENTS(numbers));
        }
        count = 0;
    }
}

static void write_blocks(struct profile_writer *writer, struct thread_profile *profile,
                         const int32_t *rows)
{
    static const char *const keys[] = {"block_nodes", "block_locations", "block_instructions"};
    begin_columns(writer, G_N_ELEMENTS(keys));
    struct link_log *log = &profile->links;
    link_log_compact(log, profile->end);
    g_autoptr(GArray) blocks = g_array_new(false, false, sizeof(struct counted_block));
    size_t small = 0;
    size_t large = 0;
    for (uint32_t node = ROOT_NODE; node < profile->end; node++) {
        g_array_set_size(blocks, 0);
        for (; small < log->small_count && link_log_at(log, small).node == node; small++)
            add_blocks(writer, link_log_at(log, small), blocks);
        for (; large < log->large_count && log->large[large].node == node; large++)
            add_blocks(writer, log->large[large], blocks);
        if (profile->nodes[node].counts.instructions > 0)
            write_blocks_of_node(writer, &profile->nodes[node], rows[node], blocks);
    }
    end_columns(writer, keys, G_N_ELEMENTS(keys));
}

void profile_writer_add(struct profile_writer *writer, const struct thread *thread,
                        struct thread_names names, struct thread_profile *profile)
{
    struct json_writer *json = writer->json;
    if (writer->edges)
        edge_sums_add(writer->edges, profile);
    label_filter_apply(&writer->filter, profile);
    g_autofree int32_t *rows = g_new0(int32_t, profile->end);
    for (uint32_t i = profile->end; --i > ROOT_NODE;) {
        rows[i] |= !node_counts_are_zero(&profile->nodes[i].counts);
        rows[profile->nodes[i].parent] |= rows[i];
    }
    if (!rows[ROOT_NODE])
        return;
    json_writer_begin_object(json, NULL);
    json_writer_id(json, "pid", thread->pid);
    json_writer_id(json, "tid", thread->tid);
    json_writer_name(json, "comm", names.comm);
    json_writer_name(json, "service", names.service);
    json_writer_id(json, "cpu", thread->cpu);
    write_nodes(writer, profile, rows);
    if (writer->options->parts.blocks)
        write_blocks(writer, profile, rows);
    json_writer_end_object(json);
}

static const char *name_of_kind(enum block_kind kind)
{
    if (kind == BLOCK_CALL)
        return "call";
    return kind == BLOCK_JUMP ? "jump" : "return";
}

static void write_branch(struct json_writer *json, const struct edge *edge)
{
    const struct image *image = edge->dso->image;
    json_writer_begin_object(json, NULL);
    json_writer_address(json, "from", places_link_address(image, edge->first));
    if (edge->last == NO_OFFSET)
        json_writer_null(json, "to");
    else
        json_writer_address(json, "to", places_link_address(image, edge->last));
    json_writer_number(json, "count", (int64_t)edge->count);
    json_writer_text(json, "kind", name_of_kind(edge->branch_kind));
    json_writer_end_object(json);
}

static void write_range(struct json_writer *json, const struct edge *edge)
{
    const struct image *image = edge->dso->image;
    json_writer_begin_object(json, NULL);
    json_writer_address(json, "first", places_link_address(image, edge->first));
    json_writer_address(json, "last", places_link_address(image, edge->last));
    json_writer_number(json, "instructions", edge->instructions);
    json_writer_number(json, "count", (int64_t)edge->count);
    json_writer_number(json, "taken", (int64_t)edge->taken);
    json_writer_bool(json, "cut", edge->kind == EDGE_CUT_RANGE);
    if (image_is_landing_pad(image, edge->first))
        json_writer_bool(json, "landing_pad", true);
    json_writer_end_object(json);
}

/* The edges are all of one dso. */
static void write_image_edges(struct profile_writer *writer, const struct edge *const *edges,
                              guint count)
{
    struct json_writer *json = writer->json;
    json_writer_begin_object(json, NULL);
    json_writer_number(json, "image",
                       locations_image(writer->locations, edges[0]->dso, edges[0]->privileged));
    json_writer_begin_array(json, "ranges");
    for (guint i = 0; i < count; i++) {
        if (edges[i]->kind != EDGE_BRANCH)
            write_range(json, edges[i]);
    }
    json_writer_end_array(json);
    json_writer_begin_array(json, "branches");
    for (guint i = 0; i < count; i++) {
        if (edges[i]->kind == EDGE_BRANCH)
            write_branch(json, edges[i]);
    }
    json_writer_end_array(json);
    json_writer_end_object(json);
}

static void write_edges(struct profile_writer *writer)
{
    g_autoptr(GPtrArray) list = edge_sums_list(writer->edges, &writer->filter);
    const struct edge *const *edges = (const void *)list->pdata;
    json_writer_begin_array(writer->json, "edges");
    for (guint first = 0, end = 0; first < list->len; first = end) {
        while (end < list->len && edges[end]->dso == edges[first]->dso)
            end++;
        write_image_edges(writer, edges + first, end - first);
    }
    json_writer_end_array(writer->json);
}

void profile_writer_finish(struct profile_writer *writer)
{
    json_writer_end_array(writer->json);
    for (size_t i = 0; i < MAX_COLUMNS; i++)
        json_writer_clear(&writer->columns[i]);
    if (writer->edges)
        write_edges(writer);
    locations_write(writer->locations, writer->json);
    json_writer_end_object(writer->json);
    label_filter_clear(&writer->filter);
    edge_sums_free(writer->edges);
    line_groups_free(writer->line_groups);
    locations_free(writer->locations);
    g_free(writer);
}
