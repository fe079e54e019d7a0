#include "client/profile/merger.h"

#include "client/base/row_table.h"
#include "client/profile/column.h"
#include "client/rpc/connection.h"
#include "proto/wire.h"

struct profile_merger {
    struct profile *profile; /* owns what the rows point to */
    struct row_table images;
    struct row_table locations;
    struct row_table threads;
    struct row_table nodes;
    struct row_table blocks;
};

/* Turns the indices of one list in a reply into the builder's. */
struct renumbering {
    int32_t *indices;
    size_t count;
};

static void renumbering_clear(struct renumbering *renumbering)
{
    g_free(renumbering->indices);
}
typedef struct renumbering Renumbering;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Renumbering, renumbering_clear)

/* -1 gives -1. False for an index that is out of range. */
static bool renumber(const struct renumbering *renumbering, int64_t index, int32_t *result)
{
    if (index < -1 || index >= (int64_t)renumbering->count)
        return false;
    *result = index < 0 ? -1 : renumbering->indices[index];
    return true;
}

struct profile_merger *profile_merger_new(void)
{
    struct profile_merger *merger = g_new(struct profile_merger, 1);
    *merger = (struct profile_merger){
        .profile = g_new0(struct profile, 1),
        .images = ROW_TABLE_OF(struct profile_image, kernel),
        .locations = ROW_TABLE_OF(struct profile_location, name),
        .threads = ROW_TABLE_OF(struct profile_thread, comm),
        .nodes = ROW_TABLE_OF(struct profile_node, calls),
        .blocks = ROW_TABLE_OF(struct profile_block, instructions),
    };
    merger->profile->strings = g_string_chunk_new(1 << 16);
    merger->profile->allocations = g_ptr_array_new_with_free_func(g_free);
    return merger;
}

void profile_merger_free(struct profile_merger *merger)
{
    if (!merger)
        return;
    profile_free(merger->profile);
    row_table_clear(&merger->images);
    row_table_clear(&merger->locations);
    row_table_clear(&merger->threads);
    row_table_clear(&merger->nodes);
    row_table_clear(&merger->blocks);
    g_free(merger);
}

static const char *keep(struct profile_merger *merger, const char *text)
{
    return text ? g_string_chunk_insert_const(merger->profile->strings, text) : NULL;
}

static const char *text_of(struct profile_merger *merger, const json_t *object, const char *key)
{
    return keep(merger, json_string_value(json_object_get(object, key)));
}

uint64_t profile_address_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    uint64_t address = 0;
    return text && wire_parse_hex(text, &address) ? address : PROFILE_NO_ADDRESS;
}

static int64_t id_of(const json_t *object, const char *key)
{
    const json_t *id = json_object_get(object, key);
    return json_is_integer(id) ? json_integer_value(id) : -1;
}

static void *allocate(struct profile_merger *merger, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count, size);
    if (memory)
        g_ptr_array_add(merger->profile->allocations, memory);
    return memory;
}

static int32_t read_image(struct profile_merger *merger, const json_t *image)
{
    const json_t *list = json_object_get(image, "segments");
    struct profile_segment *segments = allocate(merger, json_array_size(list), sizeof *segments);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *segment = json_array_get(list, i);
        segments[i] = (struct profile_segment){.offset = profile_address_of(segment, "offset"),
                                               .size = profile_address_of(segment, "size"),
                                               .address = profile_address_of(segment, "address")};
    }
    struct profile_image row = {
        .path = text_of(merger, image, "path") ?: keep(merger, "[unknown]"),
        .build_id = text_of(merger, image, "build_id"),
        .kernel = json_is_true(json_object_get(image, "kernel")),
        .segments = segments,
        .segment_count = json_array_size(list),
    };
    return row_table_intern(&merger->images, &row);
}

static const char *name_of(struct profile_merger *merger, const struct profile_location *location)
{
    if (location->sym)
        return location->sym;
    const char *path = NULL;
    if (location->image >= 0)
        path =
            ((struct profile_image *)row_table_at(&merger->images, (int32_t)location->image))->path;
    g_autofree char *name = profile_name_for_unnamed(path, location->start);
    return keep(merger, name);
}

static GArray *read_names(struct profile_merger *merger, const json_t *profile)
{
    const json_t *list = json_object_get(profile, "names");
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct profile_names));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        const json_t *texts = json_object_get(entry, "aliases");
        const char **aliases = allocate(merger, json_array_size(texts), sizeof *aliases);
        for (size_t j = 0; j < json_array_size(texts); j++)
            aliases[j] = keep(merger, json_string_value(json_array_get(texts, j)) ?: "");
        struct profile_names names = {text_of(merger, entry, "signature"), aliases,
                                      json_array_size(texts)};
        g_array_append_val(all, names);
    }
    return all;
}

static struct profile_names names_of(const json_t *object, const GArray *names)
{
    int64_t index = id_of(object, "names");
    return names && index >= 0 && index < names->len
               ? g_array_index(names, struct profile_names, index)
               : (struct profile_names){0};
}

static int32_t read_location(struct profile_merger *merger, const json_t *location, int32_t image,
                             const GArray *names)
{
    const json_t *list = json_object_get(location, "inlined");
    struct profile_inlined *inlined = allocate(merger, json_array_size(list), sizeof *inlined);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        inlined[i].sym = text_of(merger, entry, "sym") ?: keep(merger, "[inlined]");
        inlined[i].srcline = text_of(merger, entry, "srcline");
        inlined[i].names = names_of(entry, names);
    }
    struct profile_location row = {
        .image = image,
        .address = profile_address_of(location, "address"),
        .start = profile_address_of(location, "start"),
        .sym = text_of(merger, location, "sym"),
        .srcline = text_of(merger, location, "srcline"),
        .inlined = inlined,
        .inlined_count = json_array_size(list),
        .names = names_of(location, names),
    };
    row.name = name_of(merger, &row);
    return row_table_intern(&merger->locations, &row);
}

static bool read_locations(struct profile_merger *merger, const json_t *profile,
                           struct renumbering *locations)
{
    const json_t *list = json_object_get(profile, "images");
    g_auto(Renumbering) images = {g_new(int32_t, json_array_size(list) + 1), json_array_size(list)};
    for (size_t i = 0; i < images.count; i++)
        images.indices[i] = read_image(merger, json_array_get(list, i));

    g_autoptr(GArray) names = read_names(merger, profile);
    list = json_object_get(profile, "locations");
    *locations =
        (struct renumbering){g_new(int32_t, json_array_size(list) + 1), json_array_size(list)};
    for (size_t i = 0; i < locations->count; i++) {
        const json_t *location = json_array_get(list, i);
        int32_t image = -1;
        if (!renumber(&images, id_of(location, "image"), &image))
            return false;
        locations->indices[i] = read_location(merger, location, image, names);
    }
    return true;
}

static int compare_labels(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static const char *const *read_labels(struct profile_merger *merger, json_t *labels)
{
    const char **pairs = allocate(merger, 2 * json_object_size(labels) + 1, sizeof *pairs);
    size_t count = 0;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, key, value) {
        pairs[count++] = keep(merger, key);
        pairs[count++] = keep(merger, json_string_value(value) ?: "");
    }
    qsort(pairs, count / 2, 2 * sizeof *pairs, compare_labels);
    return pairs;
}

static bool read_blocks(struct profile_merger *merger, const json_t *tree,
                        const struct renumbering *nodes, const struct renumbering *locations,
                        int sign)
{
    struct column owners = column_open(tree, "block_nodes");
    struct column places = column_open(tree, "block_locations");
    struct column counts = column_open(tree, "block_instructions");
    while (column_has_more(&owners)) {
        struct profile_block row = {0};
        int64_t instructions = column_next(&counts, 0);
        if (!renumber(nodes, column_next(&owners, -1), &row.node) || row.node < 0 ||
            !renumber(locations, column_next(&places, -1), &row.location))
            return false;
        if (row.location < 0)
            continue;
        struct profile_block *block =
            row_table_at(&merger->blocks, row_table_intern(&merger->blocks, &row));
        block->instructions += sign * instructions;
    }
    return true;
}

/* The root under which cut stacks hang, so that none looks like a whole one. */
static int32_t unknown_callers(struct profile_merger *merger, int32_t thread)
{
    g_autoptr(json_t) location = json_pack("{ss}", "sym", "[unknown callers]");
    struct profile_node row = {.parent = -1,
                               .thread = thread,
                               .function = read_location(merger, location, -1, NULL),
                               .site = -1};
    return row_table_intern(&merger->nodes, &row);
}

static bool read_tree(struct profile_merger *merger, const json_t *tree, int32_t thread,
                      const struct renumbering *locations, int sign)
{
    struct column parents = column_open(tree, "parents");
    struct column functions = column_open(tree, "functions");
    struct column sites = column_open(tree, "sites");
    struct column calls = column_open(tree, "calls");
    struct column instructions = column_open(tree, "instructions");
    struct column unrooted = column_open(tree, "unrooted");
    int64_t next_unrooted = column_next(&unrooted, -1);
    g_auto(Renumbering) nodes = {g_new(int32_t, column_most(&parents) + 1), 0};
    while (column_has_more(&parents)) {
        struct profile_node row = {.thread = thread};
        if (!renumber(&nodes, column_next(&parents, -1), &row.parent) ||
            !renumber(locations, column_next(&functions, -1), &row.function) ||
            !renumber(locations, column_next(&sites, -1), &row.site))
            return false;
        if (row.function < 0)
            row.function = read_location(merger, NULL, -1, NULL);
        if (next_unrooted == (int64_t)nodes.count) {
            row.parent = unknown_callers(merger, thread);
            next_unrooted = column_next(&unrooted, -1);
        }
        int32_t index = row_table_intern(&merger->nodes, &row);
        nodes.indices[nodes.count++] = index;
        struct profile_node *node = row_table_at(&merger->nodes, index);
        node->calls += sign * column_next(&calls, 0);
        node->instructions += sign * column_next(&instructions, 0);
    }
    return read_blocks(merger, tree, &nodes, locations, sign);
}

static bool read_threads(struct profile_merger *merger, const json_t *profile,
                         const struct renumbering *locations, int sign)
{
    const char *const *labels = read_labels(merger, json_object_get(profile, "labels"));
    const json_t *trees = json_object_get(profile, "threads");
    g_auto(RowTable) uses = ROW_TABLE_OF(struct profile_thread, reuse);
    g_auto(RowTable) names = ROW_TABLE_OF(struct profile_thread, labels);
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(int32_t)); /* by name */
    for (size_t i = 0; i < json_array_size(trees); i++) {
        const json_t *tree = json_array_get(trees, i);
        struct profile_thread row = {
            .capture = text_of(merger, profile, "capture"),
            .capture_id = id_of(profile, "id"),
            .pid = id_of(tree, "pid"),
            .tid = id_of(tree, "tid"),
            .cpu = id_of(tree, "cpu"),
            .comm = text_of(merger, tree, "comm"),
            .service = text_of(merger, tree, "service"),
            .labels = labels,
        };
        struct profile_thread *use = row_table_at(&uses, row_table_intern(&uses, &row));
        int32_t name = row_table_intern(&names, &row);
        if (name == (int32_t)numbers->len) {
            row.reuse = use->reuse++;
            g_array_append_vals(numbers, &(int32_t){row_table_intern(&merger->threads, &row)}, 1);
        }
        if (!read_tree(merger, tree, g_array_index(numbers, int32_t, name), locations, sign))
            return false;
    }
    return true;
}

static bool read_profile(struct profile_merger *merger, const json_t *profile, int sign,
                         GError **error)
{
    g_auto(Renumbering) locations = {0};
    if (read_locations(merger, profile, &locations) &&
        read_threads(merger, profile, &locations, sign))
        return true;
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                "the daemon's profile refers to something that it does not hold");
    return false;
}

bool profile_merger_add(struct profile_merger *merger, const json_t *profile, GError **error)
{
    return read_profile(merger, profile, 1, error);
}

bool profile_merger_subtract(struct profile_merger *merger, const json_t *profile, GError **error)
{
    return read_profile(merger, profile, -1, error);
}

static int compare_images(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct profile_image *a = one;
    const struct profile_image *b = other;
    RETURN_IF_TEXTS_DIFFER(a->path, b->path);
    return g_strcmp0(a->build_id, b->build_id);
}

static int compare_locations(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct profile_location *a = one;
    const struct profile_location *b = other;
    RETURN_IF_UNEQUAL(a->image, b->image);
    RETURN_IF_UNEQUAL(a->address, b->address);
    RETURN_IF_UNEQUAL(a->start, b->start);
    RETURN_IF_TEXTS_DIFFER(a->sym, b->sym);
    return g_strcmp0(a->srcline, b->srcline);
}

static int compare_threads(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct profile_thread *a = one;
    const struct profile_thread *b = other;
    RETURN_IF_UNEQUAL(a->capture_id, b->capture_id);
    RETURN_IF_TEXTS_DIFFER(a->capture, b->capture);
    RETURN_IF_UNEQUAL(a->pid, b->pid);
    RETURN_IF_UNEQUAL(a->tid, b->tid);
    RETURN_IF_UNEQUAL(a->cpu, b->cpu);
    RETURN_IF_TEXTS_DIFFER(a->comm, b->comm);
    RETURN_IF_UNEQUAL(a->reuse, b->reuse);
    return 0;
}

static int compare_nodes(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    const struct profile_node *a = one;
    const struct profile_node *b = other;
    RETURN_IF_UNEQUAL(a->thread, b->thread);
    RETURN_IF_UNEQUAL(a->function, b->function);
    RETURN_IF_UNEQUAL(a->site, b->site);
    return 0;
}

static int compare_blocks(const void *one, const void *other)
{
    const struct profile_block *a = one;
    const struct profile_block *b = other;
    RETURN_IF_UNEQUAL(a->node, b->node);
    RETURN_IF_UNEQUAL(a->location, b->location);
    return 0;
}

static int32_t rank_of(const int32_t *ranks, int64_t index)
{
    return index < 0 ? -1 : ranks[index];
}

/* Returns the locations' ranks. */
static int32_t *arrange_code(struct profile_merger *merger, struct profile *profile)
{
    g_autofree int32_t *image_ranks = row_table_ranks(&merger->images, compare_images, NULL);
    profile->images = row_table_arrange(&merger->images, image_ranks);
    profile->image_count = row_table_count(&merger->images);
    profile->location_count = row_table_count(&merger->locations);
    for (int32_t i = 0; i < profile->location_count; i++) {
        struct profile_location *location = row_table_at(&merger->locations, i);
        location->image = rank_of(image_ranks, location->image);
    }
    int32_t *ranks = row_table_ranks(&merger->locations, compare_locations, NULL);
    profile->locations = row_table_arrange(&merger->locations, ranks);
    return ranks;
}

/* Returns the nodes' ranks. */
static int32_t *arrange_trees(struct profile_merger *merger, struct profile *profile,
                              const int32_t *location_ranks)
{
    g_autofree int32_t *thread_ranks = row_table_ranks(&merger->threads, compare_threads, NULL);
    profile->threads = row_table_arrange(&merger->threads, thread_ranks);
    profile->thread_count = row_table_count(&merger->threads);
    g_autofree bool *counts = g_new(bool, row_table_count(&merger->nodes) + 1);
    for (int32_t i = 0; i < row_table_count(&merger->nodes); i++) {
        struct profile_node *node = row_table_at(&merger->nodes, i);
        node->thread = thread_ranks[node->thread];
        node->function = location_ranks[node->function];
        node->site = rank_of(location_ranks, node->site);
        counts[i] = node->calls != 0 || node->instructions != 0;
        profile->instructions += node->instructions;
    }
    int32_t *ranks =
        row_table_tree_ranks(&merger->nodes, counts, compare_nodes, NULL, &profile->node_count);
    profile->nodes = row_table_arrange(&merger->nodes, ranks);
    for (int32_t i = 0; i < profile->node_count; i++)
        profile->nodes[i].parent = rank_of(ranks, profile->nodes[i].parent);
    return ranks;
}

struct profile *profile_merger_finish(struct profile_merger *merger)
{
    struct profile *profile = g_steal_pointer(&merger->profile);
    g_autofree int32_t *location_ranks = arrange_code(merger, profile);
    g_autofree int32_t *node_ranks = arrange_trees(merger, profile, location_ranks);
    profile->blocks = g_new(struct profile_block, row_table_count(&merger->blocks) + 1);
    for (int32_t i = 0; i < row_table_count(&merger->blocks); i++) {
        const struct profile_block *block = row_table_at(&merger->blocks, i);
        if (block->instructions != 0 && node_ranks[block->node] >= 0)
            profile->blocks[profile->block_count++] = (struct profile_block){
                node_ranks[block->node], location_ranks[block->location], block->instructions};
    }
    qsort(profile->blocks, profile->block_count, sizeof *profile->blocks, compare_blocks);
    profile_merger_free(merger);
    return profile;
}

struct profile *profile_from_json(const json_t *profiles, GError **error)
{
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    for (size_t i = 0; i < json_array_size(profiles); i++) {
        if (!profile_merger_add(merger, json_array_get(profiles, i), error))
            return NULL;
    }
    return profile_merger_finish(g_steal_pointer(&merger));
}
