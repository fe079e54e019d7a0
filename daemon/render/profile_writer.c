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
    struct locations *locations;
    struct line_groups *line_groups;
    struct edge_sums *edges; /* or NULL */
    /* A table's columns are filled side by side, and then written one after the other. */
    struct json_writer columns[MAX_COLUMNS];
};

struct profile_writer *profile_writer_new(struct json_writer *json, const char *key,
                                          const struct profile_head *head,
                                          const struct profile_options *options)
{
    struct profile_writer *writer = g_new0(struct profile_writer, 1);
    writer->json = json;
    writer->options = options;
    writer->locations = locations_new(&options->naming, options->max_size);
    writer->line_groups = line_groups_new(writer->locations, &options->naming);
    writer->edges = options->parts.edges ? edge_sums_new() : NULL;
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
    rows[0] = NO_INDEX;
    for (uint32_t i = 1; i < profile->node_count; i++) {
        const struct counted_node *node = &profile->nodes[i];
        const struct counted_node *parent = &profile->nodes[node->parent];
        if (!node->is_shown)
            continue;
        rows[i] = count++;
        int64_t function = locations_place(writer->locations, node->dso,
                                           node->function ? node->function->offset : NO_OFFSET,
                                           node->mode, node->privileged);
        int64_t site = NO_INDEX;
        if (node->site != NO_OFFSET && parent->dso)
            site = locations_place(writer->locations, parent->dso, node->site, parent->mode,
                                   parent->privileged);
        int64_t numbers[] = {rows[node->parent], function, site, (int64_t)node->calls,
                             (int64_t)node->instructions};
        add_row(writer, numbers, G_N_ELEMENTS(numbers));
        if (node->is_unrooted)
            json_writer_number(unrooted, NULL, rows[i]);
    }
    end_columns(writer, keys, G_N_ELEMENTS(keys));
}

static void write_blocks(struct profile_writer *writer, const struct thread_profile *profile,
                         const int32_t *rows)
{
    static const char *const keys[] = {"block_nodes", "block_locations", "block_instructions"};
    begin_columns(writer, G_N_ELEMENTS(keys));
    for (uint32_t i = 0; i < profile->block_count; i++) {
        const struct counted_block *counted = &profile->blocks[i];
        const struct counted_node *node = &profile->nodes[counted->node];
        const struct line_group *group =
            line_groups_of(writer->line_groups, node->dso, counted->block, node->privileged);
        for (; group->instructions > 0; group++) {
            int64_t numbers[] = {rows[counted->node], group->location,
                                 (int64_t)(counted->count * group->instructions)};
            add_row(writer, numbers, G_N_ELEMENTS(numbers));
        }
    }
    end_columns(writer, keys, G_N_ELEMENTS(keys));
}

void profile_writer_add(struct profile_writer *writer, const struct thread *thread,
                        struct thread_names names, const struct thread_profile *profile)
{
    struct json_writer *json = writer->json;
    if (writer->edges)
        edge_sums_add(writer->edges, profile);
    if (!profile->nodes[0].is_shown)
        return;
    json_writer_begin_object(json, NULL);
    json_writer_id(json, "pid", thread->pid);
    json_writer_id(json, "tid", thread->tid);
    json_writer_name(json, "comm", names.comm);
    json_writer_name(json, "service", names.service);
    json_writer_id(json, "cpu", thread->cpu);
    g_autofree int32_t *rows = g_new0(int32_t, profile->node_count);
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
    g_autoptr(GPtrArray) list = edge_sums_list(writer->edges);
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
    edge_sums_free(writer->edges);
    line_groups_free(writer->line_groups);
    locations_free(writer->locations);
    g_free(writer);
}
