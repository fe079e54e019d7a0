#include "daemon/render/edge_writer.h"

#include "daemon/replay/stack/places.h"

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
static void write_image_edges(struct json_writer *json, struct locations *locations,
                              const struct edge *const *edges, guint count)
{
    json_writer_begin_object(json, NULL);
    json_writer_number(json, "image",
                       locations_image(locations, edges[0]->dso, edges[0]->privileged));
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

void edge_writer_write(struct json_writer *json, struct locations *locations, const GPtrArray *list)
{
    const struct edge *const *edges = (const void *)list->pdata;
    json_writer_begin_array(json, "edges");
    for (guint first = 0, end = 0; first < list->len; first = end) {
        while (end < list->len && edges[end]->dso == edges[first]->dso)
            end++;
        write_image_edges(json, locations, edges + first, end - first);
    }
    json_writer_end_array(json);
}
