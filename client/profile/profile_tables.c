#include "client/profile/profile_tables.h"

static const char *keep(struct profile_tables *tables, const char *text)
{
    return text ? g_string_chunk_insert_const(tables->profile->strings, text) : NULL;
}

static void *allocate(struct profile_tables *tables, size_t count, size_t size)
{
    void *memory = g_malloc0_n(count, size);
    if (memory)
        g_ptr_array_add(tables->profile->allocations, memory);
    return memory;
}

static int32_t add_image(struct profile_tables *tables, const struct profile_image *image)
{
    struct profile_segment *segments = allocate(tables, image->segment_count, sizeof *segments);
    for (size_t i = 0; i < image->segment_count; i++)
        segments[i] = image->segments[i];
    struct profile_image row = {
        .path = keep(tables, image->path ?: "[unknown]"),
        .build_id = keep(tables, image->build_id),
        .kernel = image->kernel,
        .segments = segments,
        .segment_count = image->segment_count,
    };
    return row_table_intern(&tables->images, &row);
}

static const char *name_of(struct profile_tables *tables, const struct profile_location *location)
{
    if (location->sym)
        return location->sym;
    const char *path = NULL;
    if (location->image >= 0)
        path =
            ((struct profile_image *)row_table_at(&tables->images, (int32_t)location->image))->path;
    g_autofree char *name = profile_name_for_unnamed(path, location->start);
    return keep(tables, name);
}

/* A new array of the raw profile's names, with strings that belong to the tables. */
static GArray *copy_names(struct profile_tables *tables, const struct raw_profile *raw)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct profile_names));
    for (size_t i = 0; i < raw->names_count; i++) {
        const struct profile_names *given = &raw->names[i];
        const char **aliases = allocate(tables, given->alias_count, sizeof *aliases);
        for (size_t j = 0; j < given->alias_count; j++)
            aliases[j] = keep(tables, given->aliases[j]);
        struct profile_names names = {keep(tables, given->signature), aliases, given->alias_count};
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

static int32_t add_location(struct profile_tables *tables, const struct raw_location *location,
                            int32_t image, const GArray *names)
{
    struct profile_inlined *inlined = allocate(tables, location->inlined_count, sizeof *inlined);
    for (size_t i = 0; i < location->inlined_count; i++) {
        inlined[i].sym = keep(tables, location->inlined[i].sym ?: "[inlined]");
        inlined[i].srcline = keep(tables, location->inlined[i].srcline);
        inlined[i].names = names_at(names, location->inlined[i].names);
    }
    struct profile_location row = {
        .image = image,
        .address = location->address,
        .start = location->start,
        .sym = keep(tables, location->sym),
        .srcline = keep(tables, location->srcline),
        .inlined = inlined,
        .inlined_count = location->inlined_count,
        .names = names_at(names, location->names),
    };
    row.name = name_of(tables, &row);
    return row_table_intern(&tables->locations, &row);
}

/* For a function that is in no file. The name may be NULL. */
static void add_placeholder(struct profile_tables *tables, const char *name)
{
    struct raw_location location = RAW_LOCATION_UNKNOWN;
    location.sym = name;
    add_location(tables, &location, -1, NULL);
}

void profile_tables_init(struct profile_tables *tables)
{
    *tables = (struct profile_tables){
        .profile = g_new0(struct profile, 1),
        .images = ROW_TABLE_OF(struct profile_image, kernel),
        .locations = ROW_TABLE_OF(struct profile_location, name),
        .threads = ROW_TABLE_OF(struct profile_thread, comm),
    };
    tables->profile->strings = g_string_chunk_new(1 << 16);
    tables->profile->allocations = g_ptr_array_new_with_free_func(g_free);
    add_placeholder(tables, NULL);
    add_placeholder(tables, PROFILE_UNKNOWN_CALLERS);
}

void profile_tables_clear(struct profile_tables *tables)
{
    profile_free(tables->profile);
    row_table_clear(&tables->images);
    row_table_clear(&tables->locations);
    row_table_clear(&tables->threads);
    g_free(tables->location_ranks);
    g_free(tables->threads_in_order);
}

static bool add_locations(struct profile_tables *tables, const struct raw_profile *raw,
                          struct renumbering *locations)
{
    g_auto(Renumbering) images = {g_new(int32_t, raw->image_count + 1), raw->image_count};
    for (size_t i = 0; i < images.count; i++)
        images.indices[i] = add_image(tables, &raw->images[i]);

    g_autoptr(GArray) names = copy_names(tables, raw);
    *locations = (struct renumbering){g_new(int32_t, raw->location_count + 1), raw->location_count};
    for (size_t i = 0; i < locations->count; i++) {
        int32_t image = -1;
        if (!renumber(&images, raw->locations[i].image, &image))
            return false;
        locations->indices[i] = add_location(tables, &raw->locations[i], image, names);
    }
    return true;
}

static int compare_labels(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static const char *const *copy_labels(struct profile_tables *tables, const struct raw_profile *raw)
{
    const char **pairs = allocate(tables, 2 * raw->label_count + 1, sizeof *pairs);
    for (size_t i = 0; i < raw->label_count; i++) {
        pairs[2 * i] = keep(tables, raw->labels[i].key);
        pairs[2 * i + 1] = keep(tables, raw->labels[i].value);
    }
    qsort(pairs, raw->label_count, 2 * sizeof *pairs, compare_labels);
    return pairs;
}

/*
 * Linux reuses pids and tids, so one profile can have several trees with the same IDs. Those that
 * also have the same comm and service become one thread. The others are numbered by `reuse`, in the
 * order of the trees.
 */
static void add_threads(struct profile_tables *tables, const struct raw_profile *raw,
                        struct renumbering *threads)
{
    const char *const *labels = copy_labels(tables, raw);
    g_auto(RowTable) uses = ROW_TABLE_OF(struct profile_thread, reuse);
    g_auto(RowTable) names = ROW_TABLE_OF(struct profile_thread, labels);
    g_autoptr(GArray) numbers = g_array_new(FALSE, FALSE, sizeof(int32_t)); /* by row of `names` */
    for (size_t i = 0; i < raw->tree_count; i++) {
        const struct raw_tree *tree = &raw->trees[i];
        struct profile_thread row = {
            .capture = keep(tables, raw->capture),
            .capture_id = raw->id,
            .pid = tree->pid,
            .tid = tree->tid,
            .cpu = tree->cpu,
            .comm = keep(tables, tree->comm),
            .service = keep(tables, tree->service),
            .labels = labels,
        };
        struct profile_thread *use = row_table_at(&uses, row_table_intern(&uses, &row));
        int32_t name = row_table_intern(&names, &row);
        if (name == (int32_t)numbers->len) {
            row.reuse = use->reuse++;
            g_array_append_vals(numbers, &(int32_t){row_table_intern(&tables->threads, &row)}, 1);
        }
        threads->indices[threads->count++] = g_array_index(numbers, int32_t, name);
    }
}

bool profile_tables_add(struct profile_tables *tables, const struct raw_profile *raw,
                        struct renumbering *locations, struct renumbering *threads)
{
    *threads = (struct renumbering){g_new(int32_t, raw->tree_count + 1), 0};
    add_threads(tables, raw, threads);
    return add_locations(tables, raw, locations);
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

void profile_tables_arrange(struct profile_tables *tables)
{
    struct profile *profile = tables->profile;
    g_autofree int32_t *image_ranks = row_table_ranks(&tables->images, compare_images, NULL);
    profile->images = row_table_arrange(&tables->images, image_ranks);
    profile->image_count = row_table_count(&tables->images);

    profile->location_count = row_table_count(&tables->locations);
    for (int32_t i = 0; i < profile->location_count; i++) {
        struct profile_location *location = row_table_at(&tables->locations, i);
        location->image = rank_of(image_ranks, location->image);
    }
    tables->location_ranks = row_table_ranks(&tables->locations, compare_locations, NULL);
    profile->locations = row_table_arrange(&tables->locations, tables->location_ranks);

    g_autofree int32_t *thread_ranks = row_table_ranks(&tables->threads, compare_threads, NULL);
    profile->threads = row_table_arrange(&tables->threads, thread_ranks);
    profile->thread_count = row_table_count(&tables->threads);
    tables->threads_in_order = g_new0(int32_t, profile->thread_count + 1);
    for (int32_t i = 0; i < profile->thread_count; i++)
        tables->threads_in_order[thread_ranks[i]] = i;
}
