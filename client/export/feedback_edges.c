#include "client/export/feedback_edges.h"

#include "client/base/row_table.h"
#include "client/profile/merger.h"

enum {
    MAX_INSTRUCTION_BYTES = 4,
    MAX_NAMED_BINARIES = 8,
};

static int compare_ranges(const void *one, const void *other)
{
    const struct edge_range *a = one;
    const struct edge_range *b = other;
    RETURN_IF_UNEQUAL(a->first, b->first);
    RETURN_IF_UNEQUAL(a->last, b->last);
    RETURN_IF_UNEQUAL(a->is_after_return, b->is_after_return);
    return 0;
}

/* A branch that leaves the binary comes first, as if its target were 0. */
static int compare_branches(const void *one, const void *other)
{
    const struct edge_branch *a = one;
    const struct edge_branch *b = other;
    RETURN_IF_UNEQUAL(a->from, b->from);
    RETURN_IF_UNEQUAL(a->to + 1, b->to + 1);
    return 0;
}

static void add_range(struct row_table *ranges, struct edge_range range)
{
    if (range.count <= 0)
        return;
    struct edge_range blank = {
        .first = range.first, .last = range.last, .is_after_return = range.is_after_return};
    struct edge_range *sum = row_table_at(ranges, row_table_intern(ranges, &blank));
    sum->count += range.count;
    sum->fell += range.fell;
    sum->is_landing_pad |= range.is_landing_pad;
}

static GArray *sorted_rows(const struct row_table *table, GCompareFunc compare)
{
    g_array_sort(table->rows, compare);
    return g_array_ref(table->rows);
}

static void add_edges(struct feedback_edges *edges, const struct raw_edges *raw,
                      struct row_table *ranges, struct row_table *branches)
{
    for (size_t i = 0; i < raw->range_count; i++) {
        const struct raw_range *range = &raw->ranges[i];
        add_range(ranges, (struct edge_range){.first = range->first,
                                              .last = range->last,
                                              .count = range->count,
                                              .fell = range->count - range->taken,
                                              .is_landing_pad = range->is_landing_pad});
        edges->instructions += range->count * range->instructions;
    }
    for (size_t i = 0; i < raw->branch_count; i++) {
        const struct raw_branch *branch = &raw->branches[i];
        struct edge_branch blank = {.from = branch->from, .to = branch->to};
        struct edge_branch *sum = row_table_at(branches, row_table_intern(branches, &blank));
        sum->count += branch->count;
        sum->is_call = branch->is_call;
        sum->is_return = branch->is_return;
    }
}

/* The merged profile's image for one of a raw profile's, or NULL. */
static const struct profile_image *image_of(const struct profile *profile,
                                            const struct raw_profile *raw, int64_t index)
{
    if (index < 0 || (uint64_t)index >= raw->image_count)
        return NULL;
    for (int32_t i = 0; i < profile->image_count; i++) {
        if (g_strcmp0(profile->images[i].path, raw->images[index].path) == 0 &&
            g_strcmp0(profile->images[i].build_id, raw->images[index].build_id) == 0)
            return &profile->images[i];
    }
    return NULL;
}

static bool refuse_choice(const struct profile *profile, const bool *ran, const char *why_none,
                          GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    int count = 0;
    for (int32_t i = 0; i < profile->image_count; i++) {
        const struct profile_image *image = &profile->images[i];
        if (!ran[i] || count++ >= MAX_NAMED_BINARIES)
            continue;
        g_string_append_printf(names, "%s%s", count > 1 ? ", " : "", image->path);
        bool has_namesake = (i > 0 && image[-1].path == image->path) ||
                            (i + 1 < profile->image_count && image[1].path == image->path);
        if (has_namesake)
            g_string_append_printf(names, " (build ID %s: see --capture and --pid)",
                                   image->build_id ?: "unknown");
    }
    if (count > MAX_NAMED_BINARIES)
        g_string_append_printf(names, " and %d more", count - MAX_NAMED_BINARIES);
    if (count == 0)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "%s", why_none);
    else if (count > 1)
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                    "this format is for one binary: pick with --dsos from %s", names->str);
    return count != 1;
}

struct feedback_edges *feedback_edges_new(const GPtrArray *raw_profiles, const char *why_none,
                                          GError **error)
{
    g_autoptr(FeedbackEdges) edges = g_new0(struct feedback_edges, 1);
    edges->profile = profile_merge_all(raw_profiles, error);
    if (!edges->profile)
        return NULL;
    g_autofree bool *ran = g_new0(bool, edges->profile->image_count + 1);
    g_auto(RowTable) ranges = ROW_TABLE_OF(struct edge_range, count);
    g_auto(RowTable) branches = ROW_TABLE_OF(struct edge_branch, count);
    for (guint i = 0; i < raw_profiles->len; i++) {
        const struct raw_profile *raw = raw_profiles->pdata[i];
        for (size_t j = 0; j < raw->edges_count; j++) {
            const struct raw_edges *entry = &raw->edges[j];
            const struct profile_image *image = image_of(edges->profile, raw, entry->image);
            if (!image || entry->range_count == 0)
                continue;
            ran[image - edges->profile->images] = true;
            edges->image = image;
            add_edges(edges, entry, &ranges, &branches);
        }
    }
    if (refuse_choice(edges->profile, ran, why_none, error))
        return NULL;
    edges->ranges = sorted_rows(&ranges, compare_ranges);
    edges->branches = sorted_rows(&branches, compare_branches);
    return g_steal_pointer(&edges);
}

void feedback_edges_free(struct feedback_edges *edges)
{
    if (!edges)
        return;
    profile_free(edges->profile);
    g_clear_pointer(&edges->ranges, g_array_unref);
    g_clear_pointer(&edges->branches, g_array_unref);
    g_free(edges);
}

/* An address at which ranges start. */
struct junction {
    uint64_t address;
    int64_t unclaimed; /* executions from here that no jump, call or joined range explains */
    int64_t calls;     /* of a function that starts here */
    bool is_entry;     /* a function or landing pad starts here, so nothing falls into it */
    GArray *arrived;   /* struct edge_range: the ranges that continue at this address */
};

static struct junction *junction_at(struct row_table *junctions, uint64_t address)
{
    return row_table_at(junctions,
                        row_table_intern(junctions, &(struct junction){.address = address}));
}

static struct row_table find_junctions(const struct feedback_edges *edges)
{
    struct row_table junctions = ROW_TABLE_OF(struct junction, unclaimed);
    for (unsigned i = 0; i < edges->ranges->len; i++) {
        const struct edge_range *range = &g_array_index(edges->ranges, struct edge_range, i);
        struct junction *junction = junction_at(&junctions, range->first);
        junction->unclaimed += range->count;
        junction->is_entry |= range->is_landing_pad;
    }
    for (unsigned i = 0; i < edges->branches->len; i++) {
        const struct edge_branch *branch = &g_array_index(edges->branches, struct edge_branch, i);
        junction_at(&junctions, branch->to)->unclaimed -= branch->is_return ? 0 : branch->count;
    }
    const struct profile *profile = edges->profile;
    for (int32_t i = 0; i < profile->node_count; i++) {
        const struct profile_location *function = &profile->locations[profile->nodes[i].function];
        if (function->image != edges->image - profile->images)
            continue;
        struct junction *junction = junction_at(&junctions, function->address);
        junction->is_entry = true;
        junction->calls += profile->nodes[i].calls;
    }
    return junctions;
}

void feedback_edges_add_entries(struct feedback_edges *edges)
{
    g_auto(RowTable) junctions = find_junctions(edges);
    for (int32_t i = 0; i < row_table_count(&junctions); i++) {
        const struct junction *junction = row_table_at(&junctions, i);
        struct edge_branch entry = {.from = PROFILE_NO_ADDRESS,
                                    .to = junction->address,
                                    .count = MIN(junction->unclaimed, junction->calls)};
        if (entry.count > 0)
            g_array_append_val(edges->branches, entry);
    }
    g_array_sort(edges->branches, compare_branches);
}

/*
 * Continues a range at the instruction after its last one, but only as many times as that
 * instruction ran with no branch to it. Returns that number.
 */
static int64_t pass_on(struct row_table *junctions, struct edge_range part, bool is_return)
{
    for (uint64_t size = 2; size <= MAX_INSTRUCTION_BYTES; size += 2) {
        struct junction *next = junction_at(junctions, part.last + size);
        if (!next->arrived)
            continue;
        if (is_return)
            part = (struct edge_range){next->address, .is_after_return = true, .count = part.count};
        part.count = next->is_entry ? 0 : MIN(MAX(next->unclaimed, 0), part.count);
        next->unclaimed -= part.count;
        if (part.count > 0)
            g_array_append_val(next->arrived, part);
        return part.count;
    }
    return 0;
}

static void extend(struct row_table *junctions, struct edge_range range, struct row_table *joined)
{
    GArray *arrived = junction_at(junctions, range.first)->arrived;
    while (range.count > 0) {
        struct edge_range part = {range.first, range.last, .count = range.count};
        if (arrived->len > 0) {
            struct edge_range *earlier =
                &g_array_index(arrived, struct edge_range, arrived->len - 1);
            part.first = earlier->first;
            part.is_after_return = earlier->is_after_return;
            part.count = MIN(part.count, earlier->count);
            earlier->count -= part.count;
            if (earlier->count == 0)
                g_array_set_size(arrived, arrived->len - 1);
        }
        range.count -= part.count;
        struct edge_range falling = part;
        falling.count = MIN(part.count, range.fell);
        range.fell -= falling.count;
        part.count -= pass_on(junctions, falling, false);
        add_range(joined, part);
    }
}

void feedback_edges_join_ranges(struct feedback_edges *edges)
{
    const struct edge_range *ranges = (const void *)edges->ranges->data;
    const struct edge_branch *branches = (const void *)edges->branches->data;
    g_auto(RowTable) junctions = find_junctions(edges);
    g_autoptr(GPtrArray) lists = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (unsigned i = 0; i < edges->ranges->len; i++) {
        struct junction *junction = junction_at(&junctions, ranges[i].first);
        if (!junction->arrived) {
            junction->arrived = g_array_new(FALSE, FALSE, sizeof *ranges);
            g_ptr_array_add(lists, junction->arrived);
        }
    }
    /* A return from another file is not among the branches, but its call is. */
    for (unsigned i = 0; i < edges->branches->len; i++) {
        struct edge_range call = {.last = branches[i].from, .count = branches[i].count};
        if (branches[i].is_call)
            pass_on(&junctions, call, true);
    }

    /*
     * Go in order of address, so that every range that leads to a junction is handled before those
     * that start there.
     */
    g_auto(RowTable) joined = ROW_TABLE_OF(struct edge_range, count);
    for (unsigned i = 0; i < edges->ranges->len; i++)
        extend(&junctions, ranges[i], &joined);
    g_array_unref(edges->ranges);
    edges->ranges = sorted_rows(&joined, compare_ranges);
}

static void to_file_offset(const struct feedback_edges *edges, uint64_t *address)
{
    const struct profile_segment *segment = profile_segment_at(edges->image, *address);
    if (segment && *address != PROFILE_NO_ADDRESS)
        *address += segment->offset - segment->address;
}

void feedback_edges_use_file_offsets(struct feedback_edges *edges)
{
    for (unsigned i = 0; i < edges->ranges->len; i++) {
        to_file_offset(edges, &g_array_index(edges->ranges, struct edge_range, i).first);
        to_file_offset(edges, &g_array_index(edges->ranges, struct edge_range, i).last);
    }
    for (unsigned i = 0; i < edges->branches->len; i++) {
        to_file_offset(edges, &g_array_index(edges->branches, struct edge_branch, i).from);
        to_file_offset(edges, &g_array_index(edges->branches, struct edge_branch, i).to);
    }
}
