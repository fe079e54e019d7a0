#include "daemon/replay/graph/profile_writer.h"

#include "daemon/replay/graph/edge_sums.h"
#include "daemon/replay/graph/line_groups.h"
#include "proto/wire.h"

struct profile_writer {
    const struct profile_wishes *wishes;
    struct locations locations;
    struct line_groups *line_groups;
    struct edge_sums *edges; /* or NULL */
    GString *text;
    bool has_threads;
};

struct row {
    const struct node *node;
    uint64_t calls;
    uint64_t instructions;
    json_int_t number; /* in the columns */
    bool is_counted;   /* the filter takes its function */
    bool is_shown;
};

/* One graph on its way into the profile. */
struct tree {
    struct profile_writer *profile;
    const GArray *tally;
    struct row *rows; /* in the order that the nodes were made, so parents come first */
    uint32_t row_count;
    GString *block_columns[3];
};

/* Takes the object, and leaves out its closing brace. */
static void open_object(GString *text, json_t *object)
{
    wire_append(text, object);
    g_string_truncate(text, text->len - 1);
    json_decref(object);
}

struct profile_writer *profile_writer_new(const struct profile_wishes *wishes, json_t *head,
                                          GString *text)
{
    struct profile_writer *profile = g_new0(struct profile_writer, 1);
    profile->wishes = wishes;
    locations_init(&profile->locations, &wishes->naming, wishes->max_size);
    profile->line_groups = line_groups_new(&profile->locations);
    profile->edges = wishes->edges ? edge_sums_new() : NULL;
    profile->text = text;
    open_object(text, head);
    g_string_append(text, ",\"threads\":[");
    return profile;
}

static uint64_t read_count(const struct tree *tree, uint64_t count, uint32_t number,
                           enum tally_column column)
{
    guint index = number * TALLY_COLUMNS + column;
    if (!tree->tally)
        return count;
    return index < tree->tally->len ? g_array_index(tree->tally, uint64_t, index) : 0;
}

static uint64_t count_of(const struct tree *tree, const struct cell *cell, enum tally_column column)
{
    return read_count(tree, cell->counts[column], cell->number, column);
}

static uint64_t executions_of(const struct tree *tree, const struct cell *cell)
{
    return count_of(tree, cell, TALLY_NOT_TAKEN) + count_of(tree, cell, TALLY_TAKEN);
}

static struct row *row_of(const struct tree *tree, const struct node *node)
{
    return &tree->rows[node->number];
}

static void add_node(const void *item, void *user_data)
{
    const struct node *node = item;
    struct tree *tree = user_data;
    const struct filter *filter = tree->profile->wishes->filter;
    struct row *row = row_of(tree, node);
    row->node = node;
    row->is_counted = node->parent != NULL;
    if (row->is_counted && filter_limits_code(filter))
        row->is_counted = filter_takes_function(
            filter, node->code->dso,
            node->function ? image_symbol_at(node->code->dso->image, node->function->offset) : NULL,
            node->function);
    row->calls = read_count(tree, node->calls, node->number, TALLY_CALLS);
}

static void add_cell(const void *item, void *user_data)
{
    const struct cell *cell = item;
    struct tree *tree = user_data;
    struct row *row = row_of(tree, cell_node(cell));
    uint64_t count = executions_of(tree, cell);
    row->instructions += count * flow_word_instructions(cell->key.word);
    if (tree->profile->edges && row->is_counted && count > 0)
        edge_sums_add_cell(tree->profile->edges, cell, count, count_of(tree, cell, TALLY_TAKEN));
}

static void add_move(const void *item, void *user_data)
{
    const struct move *move = item;
    struct tree *tree = user_data;
    uint64_t count = read_count(tree, move->count, move->number, TALLY_MOVE);
    if (move->enters)
        row_of(tree, cell_node(move->to))->calls += count;
    if (tree->profile->edges && row_of(tree, cell_node(move_source(move)))->is_counted && count > 0)
        edge_sums_add_move(tree->profile->edges, move, count);
}

/* The numbers are -1 or more. */
static void append_numbers(GString *const *columns, const json_int_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char digits[24];
        char *first = digits + sizeof digits;
        *--first = ',';
        uint64_t rest = numbers[i] < 0 ? 1 : (uint64_t)numbers[i];
        do {
            *--first = (char)('0' + rest % 10);
        } while ((rest /= 10) > 0);
        if (numbers[i] < 0)
            *--first = '-';
        g_string_append_len(columns[i], first, digits + sizeof digits - first);
    }
}

static void add_block(const void *item, void *user_data)
{
    const struct cell *cell = item;
    struct tree *tree = user_data;
    const struct row *row = row_of(tree, cell_node(cell));
    uint64_t count = executions_of(tree, cell);
    if (!row->is_counted || count == 0)
        return;
    const struct line_group *line_group =
        line_groups_of(tree->profile->line_groups, cell_code(cell), cell_block(cell));
    for (; line_group->instructions > 0; line_group++) {
        json_int_t numbers[] = {row->number, line_group->location,
                                (json_int_t)(count * line_group->instructions)};
        append_numbers(tree->block_columns, numbers, G_N_ELEMENTS(numbers));
    }
}

static void begin_columns(GString **columns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        columns[i] = g_string_new(NULL);
}

static void end_columns(GString *text, const char *const *names, GString **columns, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_string_append_printf(text, ",\"%s\":[", names[i]);
        g_string_append_len(text, columns[i]->str, (gssize)MAX(columns[i]->len, 1) - 1);
        g_string_append_c(text, ']');
        g_string_free(columns[i], true);
    }
}

static void write_rows(struct tree *tree)
{
    static const char *const names[] = {"parents", "functions", "sites", "calls", "instructions"};
    GString *columns[G_N_ELEMENTS(names)];
    begin_columns(columns, G_N_ELEMENTS(names));
    json_int_t count = 0;
    struct locations *locations = &tree->profile->locations;
    tree->rows[0].number = -1;
    for (struct row *row = tree->rows + 1; row < tree->rows + tree->row_count; row++) {
        if (!row->is_shown)
            continue;
        const struct node *node = row->node;
        const struct node *parent = node->parent;
        row->number = count++;
        json_int_t function = locations_place(locations, node->code->dso,
                                              node->function ? node->function->offset : NO_OFFSET,
                                              node->mode, node->code->privileged);
        json_int_t site = node->site == NO_SITE || !parent->code->dso
                              ? -1
                              : locations_place(locations, parent->code->dso, node->site,
                                                parent->mode, parent->code->privileged);
        json_int_t numbers[] = {
            row_of(tree, parent)->number,
            function,
            site,
            row->is_counted ? (json_int_t)row->calls : 0,
            row->is_counted ? (json_int_t)row->instructions : 0,
        };
        append_numbers(columns, numbers, G_N_ELEMENTS(numbers));
    }
    end_columns(tree->profile->text, names, columns, G_N_ELEMENTS(names));
}

static void write_unrooted(const struct tree *tree)
{
    GString *column = NULL;
    begin_columns(&column, 1);
    for (const struct row *row = tree->rows + 1; row < tree->rows + tree->row_count; row++) {
        if (row->is_shown && node_is_unrooted(row->node))
            append_numbers(&column, &row->number, 1);
    }
    end_columns(tree->profile->text, (const char *const[]){"unrooted"}, &column, 1);
}

void profile_writer_add(struct profile_writer *profile, const struct graph *graph,
                        const GArray *tally, json_t *thread)
{
    g_autofree struct row *rows = g_new0(struct row, graph->nodes.count);
    struct tree tree = {profile, tally, rows, graph->nodes.count, {0}};
    arena_for_each(&graph->nodes, add_node, &tree);
    arena_for_each(&graph->cells, add_cell, &tree);
    arena_for_each(&graph->moves, add_move, &tree);
    for (struct row *row = rows + tree.row_count - 1; row > rows; row--) {
        row->is_shown |= row->is_counted && (row->calls > 0 || row->instructions > 0);
        row_of(&tree, row->node->parent)->is_shown |= row->is_shown;
    }
    if (!rows[0].is_shown) {
        json_decref(thread);
        return;
    }
    if (profile->has_threads)
        g_string_append_c(profile->text, ',');
    profile->has_threads = true;
    open_object(profile->text, thread);
    write_rows(&tree);
    write_unrooted(&tree);
    if (profile->wishes->blocks) {
        static const char *const names[] = {"block_nodes", "block_locations", "block_instructions"};
        begin_columns(tree.block_columns, G_N_ELEMENTS(names));
        arena_for_each(&graph->cells, add_block, &tree);
        end_columns(profile->text, names, tree.block_columns, G_N_ELEMENTS(names));
    }
    g_string_append_c(profile->text, '}');
}

static void append_field(GString *text, const char *name, const json_t *value)
{
    g_string_append_printf(text, ",\"%s\":", name);
    wire_append(text, value);
}

static void append_list(GString *text, const char *name, const GString *elements)
{
    g_string_append_printf(text, ",\"%s\":[", name);
    g_string_append_c(g_string_append_len(text, elements->str, (gssize)elements->len), ']');
}

void profile_writer_finish(struct profile_writer *profile)
{
    g_string_append_c(profile->text, ']');
    if (profile->edges) {
        g_autoptr(json_t) edges = edge_sums_finish(profile->edges, &profile->locations);
        append_field(profile->text, "edges", edges);
    }
    append_field(profile->text, "images", profile->locations.images);
    append_list(profile->text, "locations", profile->locations.places);
    append_list(profile->text, "names", profile->locations.names);
    g_string_append_c(profile->text, '}');
    line_groups_free(profile->line_groups);
    locations_clear(&profile->locations);
    g_free(profile);
}
