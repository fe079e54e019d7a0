#include "daemon/render/tree_writer.h"

/* A context as it is written. Each member is an index, or NO_INDEX. */
struct row {
    int32_t context;
    int32_t parent;
    int32_t function;
    int32_t site;
};

/* Writes `value` for each `i` below `count`. A macro, so that each column gets a tight loop. */
#define WRITE_COLUMN(json, key, count, value)                                                      \
    do {                                                                                           \
        json_writer_begin_array(json, key);                                                        \
        for (size_t i = 0, end = (count); i < end;) {                                              \
            char *at = json_writer_reserve(json, BATCH_NUMBERS * JSON_MAX_ELEMENT_SIZE);           \
            for (size_t batch_end = MIN(end, i + BATCH_NUMBERS); i < batch_end; i++)               \
                at = json_put_element(at, (int64_t)(value));                                       \
            json_writer_advance(json, i < end ? at : at - strlen(","));                            \
        }                                                                                          \
        json_writer_end_array(json);                                                               \
    } while (0)

enum {
    BATCH_NUMBERS = 256
};

bool tree_writer_has_rows(const struct call_tree *tree)
{
    for (uint32_t i = TOP_CONTEXT + 1; i < tree->end; i++) {
        if (!node_counts_are_zero(&tree->contexts[i].counts))
            return true;
    }
    return tree->hidden && tree->hidden->len > 0;
}

/* A new array, with 1 for each context that is written and else 0. */
static int32_t *choose_contexts(const struct call_tree *tree)
{
    int32_t *chosen = g_new0(int32_t, tree->end);
    for (guint i = 0; tree->hidden && i < tree->hidden->len; i++)
        chosen[g_array_index(tree->hidden, struct hidden_counts, i).context] = 1;
    for (uint32_t i = tree->end - 1; i > TOP_CONTEXT; i--) {
        chosen[i] |= !node_counts_are_zero(&tree->contexts[i].counts);
        chosen[tree->contexts[i].parent] |= chosen[i];
    }
    return chosen;
}

/* Returns the row of each context, or NO_INDEX, for the caller to free. */
static int32_t *write_contexts(struct json_writer *json, struct locations *locations,
                               const struct call_tree *tree, bool with_time)
{
    const struct context *contexts = tree->contexts;
    int32_t *row_of = choose_contexts(tree);
    g_autofree struct row *rows = g_new0(struct row, tree->end);
    int32_t count = 0;
    row_of[TOP_CONTEXT] = NO_INDEX;
    for (int32_t i = TOP_CONTEXT + 1; i < (int32_t)tree->end; i++) {
        row_of[i] = row_of[i] ? count++ : NO_INDEX;
        if (row_of[i] == NO_INDEX)
            continue;
        int32_t function = locations_index(locations, contexts[i].function);
        rows[row_of[i]] = (struct row){i, row_of[contexts[i].parent], function,
                                       locations_index(locations, contexts[i].site)};
    }
    WRITE_COLUMN(json, "parents", count, rows[i].parent);
    WRITE_COLUMN(json, "functions", count, rows[i].function);
    WRITE_COLUMN(json, "sites", count, rows[i].site);
    WRITE_COLUMN(json, "calls", count, contexts[rows[i].context].counts.calls);
    WRITE_COLUMN(json, "instructions", count, contexts[rows[i].context].counts.instructions);
    if (with_time)
        WRITE_COLUMN(json, "nanoseconds", count, contexts[rows[i].context].counts.nanoseconds);
    return row_of;
}

static void write_unrooted(struct json_writer *json, const GArray *unrooted, const int32_t *row_of)
{
    json_writer_begin_array(json, "unrooted");
    for (guint i = 0; i < unrooted->len; i++) {
        int32_t row = row_of[g_array_index(unrooted, uint32_t, i)];
        if (row != NO_INDEX)
            json_writer_number(json, NULL, row);
    }
    json_writer_end_array(json);
}

static void write_places(struct json_writer *json, struct locations *locations,
                         const GArray *places, const int32_t *row_of)
{
    const struct place_count *list = (const void *)places->data;
    WRITE_COLUMN(json, "block_nodes", places->len, row_of[list[i].context]);
    WRITE_COLUMN(json, "block_locations", places->len, locations_index(locations, list[i].place));
    WRITE_COLUMN(json, "block_instructions", places->len, list[i].instructions);
}

static void write_hidden(struct json_writer *json, const GArray *hidden, const int32_t *row_of,
                         bool with_time)
{
    const struct hidden_counts *list = (const void *)hidden->data;
    WRITE_COLUMN(json, "hidden_parents", hidden->len, row_of[list[i].context]);
    WRITE_COLUMN(json, "hidden_nodes", hidden->len, list[i].contexts);
    WRITE_COLUMN(json, "hidden_instructions", hidden->len, list[i].instructions);
    if (with_time)
        WRITE_COLUMN(json, "hidden_nanoseconds", hidden->len, list[i].nanoseconds);
}

void tree_writer_write(struct json_writer *json, struct locations *locations,
                       const struct call_tree *tree, struct tree_columns columns)
{
    g_autofree int32_t *row_of = write_contexts(json, locations, tree, columns.time);
    write_unrooted(json, tree->unrooted, row_of);
    if (columns.places)
        write_places(json, locations, tree->places, row_of);
    if (tree->hidden)
        write_hidden(json, tree->hidden, row_of, columns.time);
}
