#include "client/profile/merger.h"

#include "client/base/row_table.h"
#include "client/rpc/connection.h"

struct profile_merger {
    struct profile *profile; /* owns what the rows point to */
    struct row_table images;
    struct row_table locations;
    struct row_table threads;
    struct row_table nodes;
    struct row_table blocks;
};

/* Turns the indices of one list in a raw profile into those of the merger. */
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

/* Maps -1 to -1. False for an index that is out of range. */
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

static void *allocate(struct profile_merger *merger, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count, size);
    if (memory)
        g_ptr_array_add(merger->profile->allocations, memory);
    return memory;
}

static int32_t add_image(struct profile_merger *merger, const struct profile_image *image)
{
    struct profile_segment *segments = allocate(merger, image->segment_count, sizeof *segments);
    for (size_t i = 0; i < image->segment_count; i++)
        segments[i] = image->segments[i];
    struct profile_image row = {
        .path = keep(merger, image->path ?: "[unknown]"),
        .build_id = keep(merger, image->build_id),
        .kernel = image->kernel,
        .segments = segments,
        .segment_count = image->segment_count,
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

/* A new array of the raw profile's names, with strings that belong to the merger. */
static GArray *copy_names(struct profile_merger *merger, const struct raw_profile *raw)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct profile_names));
    for (size_t i = 0; i < raw->names_count; i++) {
        const struct profile_names *given = &raw->names[i];
        const char **aliases = allocate(merger, given->alias_count, sizeof *aliases);
        for (size_t j = 0; j < given->alias_count; j++)
            aliases[j] = keep(merger, given->aliases[j]);
        struct profile_names names = {keep(merger, given->signature), aliases, given->alias_count};
        g_array_append_val(all, names);
    }
    return all;
}

static struct profile_names names_at(const GArray *names, int64_t index)
{
    return names && index >= 0 && index < names->len
               ? g_array_index(names, struct profile_names, index)
               : (struct profile_names){0};
}

static int32_t add_location(struct profile_merger *merger, const struct raw_location *location,
                            int32_t image, const GArray *names)
{
    struct profile_inlined *inlined = allocate(merger, location->inlined_count, sizeof *inlined);
    for (size_t i = 0; i < location->inlined_count; i++) {
        inlined[i].sym = keep(merger, location->inlined[i].sym ?: "[inlined]");
        inlined[i].srcline = keep(merger, location->inlined[i].srcline);
        inlined[i].names = names_at(names, location->inlined[i].names);
    }
    struct profile_location row = {
        .image = image,
        .address = location->address,
        .start = location->start,
        .sym = keep(merger, location->sym),
        .srcline = keep(merger, location->srcline),
        .inlined = inlined,
        .inlined_count = location->inlined_count,
        .names = names_at(names, location->names),
    };
    row.name = name_of(merger, &row);
    return row_table_intern(&merger->locations, &row);
}

/* For a function that is in no file. The name may be NULL. */
static int32_t add_placeholder(struct profile_merger *merger, const char *name)
{
    struct raw_location location = RAW_LOCATION_UNKNOWN;
    location.sym = name;
    return add_location(merger, &location, -1, NULL);
}

static bool add_locations(struct profile_merger *merger, const struct raw_profile *raw,
                          struct renumbering *locations)
{
    g_auto(Renumbering) images = {g_new(int32_t, raw->image_count + 1), raw->image_count};
    for (size_t i = 0; i < images.count; i++)
        images.indices[i] = add_image(merger, &raw->images[i]);

    g_autoptr(GArray) names = copy_names(merger, raw);
    *locations = (struct renumbering){g_new(int32_t, raw->location_count + 1), raw->location_count};
    for (size_t i = 0; i < locations->count; i++) {
        int32_t image = -1;
        if (!renumber(&images, raw->locations[i].image, &image))
            return false;
        locations->indices[i] = add_location(merger, &raw->locations[i], image, names);
    }
    return true;
}

static int compare_labels(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static const char *const *copy_labels(struct profile_merger *merger, const struct raw_profile *raw)
{
    const char **pairs = allocate(merger, 2 * raw->label_count + 1, sizeof *pairs);
    for (size_t i = 0; i < raw->label_count; i++) {
        pairs[2 * i] = keep(merger, raw->labels[i].key);
        pairs[2 * i + 1] = keep(merger, raw->labels[i].value);
    }
    qsort(pairs, raw->label_count, 2 * sizeof *pairs, compare_labels);
    return pairs;
}

/* Counts are untrusted, so a sum that overflows must wrap around and not be undefined behaviour. */
static void add_count(int64_t *sum, int sign, int64_t count)
{
    *sum = (int64_t)((uint64_t)*sum + (uint64_t)sign * (uint64_t)count);
}

static bool add_blocks(struct profile_merger *merger, const struct raw_column *columns,
                       const struct renumbering *nodes, const struct renumbering *locations,
                       int sign)
{
    for (size_t i = 0; i < columns[COLUMN_BLOCK_NODES].count; i++) {
        struct profile_block row = {0};
        if (!renumber(nodes, columns[COLUMN_BLOCK_NODES].values[i], &row.node) || row.node < 0 ||
            !renumber(locations, raw_column_at(columns[COLUMN_BLOCK_LOCATIONS], i, -1),
                      &row.location))
            return false;
        if (row.location < 0)
            continue;
        struct profile_block *block =
            row_table_at(&merger->blocks, row_table_intern(&merger->blocks, &row));
        add_count(&block->instructions, sign,
                  raw_column_at(columns[COLUMN_BLOCK_INSTRUCTIONS], i, 0));
    }
    return true;
}

/* The root for stacks whose outer frames are not known, so that they do not look complete. */
static int32_t unknown_callers(struct profile_merger *merger, int32_t thread)
{
    struct profile_node row = {.parent = -1,
                               .thread = thread,
                               .function = add_placeholder(merger, PROFILE_UNKNOWN_CALLERS),
                               .site = -1};
    return row_table_intern(&merger->nodes, &row);
}

static bool add_tree(struct profile_merger *merger, const struct raw_column *columns,
                     int32_t thread, const struct renumbering *locations, int sign)
{
    size_t next_unrooted = 0;
    g_auto(Renumbering) nodes = {g_new(int32_t, columns[COLUMN_PARENTS].count + 1), 0};
    for (size_t i = 0; i < columns[COLUMN_PARENTS].count; i++) {
        struct profile_node row = {.thread = thread};
        if (!renumber(&nodes, columns[COLUMN_PARENTS].values[i], &row.parent) ||
            !renumber(locations, raw_column_at(columns[COLUMN_FUNCTIONS], i, -1), &row.function) ||
            !renumber(locations, raw_column_at(columns[COLUMN_SITES], i, -1), &row.site))
            return false;
        if (row.function < 0)
            row.function = add_placeholder(merger, NULL);
        if (raw_column_at(columns[COLUMN_UNROOTED], next_unrooted, -1) == (int64_t)i) {
            row.parent = unknown_callers(merger, thread);
            next_unrooted++;
        }
        int32_t index = row_table_intern(&merger->nodes, &row);
        nodes.indices[nodes.count++] = index;
        struct profile_node *node = row_table_at(&merger->nodes, index);
        add_count(&node->calls, sign, raw_column_at(columns[COLUMN_CALLS], i, 0));
        add_count(&node->instructions, sign, raw_column_at(columns[COLUMN_INSTRUCTIONS], i, 0));
    }
    return add_blocks(merger, columns, &nodes, locations, sign);
}

/*
 * Linux reuses pids and tids, so one profile can have several trees with the same IDs. Those that
 * also have the same comm and service become one thread. The others are numbered by `reuse`, in the
 * order of the trees.
 */
static bool add_threads(struct profile_merger *merger, const struct raw_profile *raw,
                        const struct renumbering *locations, int sign)
{
    const char *const *labels = copy_labels(merger, raw);
    g_auto(RowTable) uses = ROW_TABLE_OF(struct profile_thread, reuse);
    g_auto(RowTable) names = ROW_TABLE_OF(struct profile_thread, labels);
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(int32_t)); /* by row of `names` */
    for (size_t i = 0; i < raw->tree_count; i++) {
        const struct raw_tree *tree = &raw->trees[i];
        struct profile_thread row = {
            .capture = keep(merger, raw->capture),
            .capture_id = raw->id,
            .pid = tree->pid,
            .tid = tree->tid,
            .cpu = tree->cpu,
            .comm = keep(merger, tree->comm),
            .service = keep(merger, tree->service),
            .labels = labels,
        };
        struct profile_thread *use = row_table_at(&uses, row_table_intern(&uses, &row));
        int32_t name = row_table_intern(&names, &row);
        if (name == (int32_t)numbers->len) {
            row.reuse = use->reuse++;
            g_array_append_vals(numbers, &(int32_t){row_table_intern(&merger->threads, &row)}, 1);
        }
        if (!add_tree(merger, tree->columns, g_array_index(numbers, int32_t, name), locations,
                      sign))
            return false;
    }
    return true;
}

static bool add_profile(struct profile_merger *merger, const struct raw_profile *raw, int sign,
                        GError **error)
{
    g_auto(Renumbering) locations = {0};
    if (add_locations(merger, raw, &locations) && add_threads(merger, raw, &locations, sign))
        return true;
    g_set_error(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL,
                "the daemon's profile refers to something that it does not hold");
    return false;
}

bool profile_merger_add(struct profile_merger *merger, const struct raw_profile *raw,
                        GError **error)
{
    return add_profile(merger, raw, 1, error);
}

bool profile_merger_subtract(struct profile_merger *merger, const struct raw_profile *raw,
                             GError **error)
{
    return add_profile(merger, raw, -1, error);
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
        add_count(&profile->instructions, 1, node->instructions);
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

struct profile *profile_merge_all(const GPtrArray *raw_profiles, GError **error)
{
    g_autoptr(ProfileMerger) merger = profile_merger_new();
    for (guint i = 0; i < raw_profiles->len; i++) {
        if (!profile_merger_add(merger, raw_profiles->pdata[i], error))
            return NULL;
    }
    return profile_merger_finish(g_steal_pointer(&merger));
}
