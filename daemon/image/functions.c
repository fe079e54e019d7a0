#include "daemon/image/functions.h"

#include "daemon/image/go_roles.h"
#include "daemon/image/ranges.h"

const struct function *image_function_at(const struct image *image, uint64_t offset)
{
    if (image->is_outline)
        return range_list_find(image->outlined_functions, offset);
    image = image->original ?: image;
    const struct function *entry = ranges_find(image->functions, sizeof *entry, offset);
    if (!entry || !image->found_functions)
        return entry;
    size_t index = (size_t)(entry - (const struct function *)image->functions->data);
    const struct function *found = image->found_functions[index];
    if (!found)
        image->found_functions[index] = found = kept_names_function(image->kept, entry);
    return found;
}

bool image_landing_pad(const struct image *image, uint64_t call_offset, uint64_t *pad_offset)
{
    const struct call_site *site = ranges_find(image->call_sites, sizeof *site, call_offset);
    if (site)
        *pad_offset = site->pad;
    return site;
}

bool image_is_landing_pad(const struct image *image, uint64_t offset)
{
    return g_array_binary_search(image->landing_pads, &offset, ranges_compare, NULL);
}

const struct catch_range *image_catch_range_at(const struct image *image, uint64_t offset)
{
    return ranges_find(image->catch_ranges, sizeof(struct catch_range), offset);
}

static uint64_t end_of(const struct function *function)
{
    return function->offset + function->size;
}

/* A cursor over the functions from the unwind tables, in order of offset. */
struct bounds {
    const struct function *next;
    const struct function *end;
};

/*
 * Divides [from, until) into functions by the unwind tables. Code that they leave out becomes a
 * function only if it has a `label`.
 */
static void divide(GArray *functions, struct bounds *bounds, uint64_t from, uint64_t until,
                   const struct symbol *label)
{
    while (from < until) {
        while (bounds->next < bounds->end && end_of(bounds->next) <= from)
            bounds->next++;
        const struct function *known = bounds->next < bounds->end ? bounds->next : NULL;
        bool is_known = known && known->offset <= from;
        uint64_t end = !known ? until : MIN(until, is_known ? end_of(known) : known->offset);
        struct function function = {
            .offset = from,
            .size = end - from,
            .is_exact = is_known && known->is_exact && end - from == known->size,
            .is_stub = label && label->is_stub && from == label->offset,
        };
        if (is_known || label)
            g_array_append_val(functions, function);
        from = end;
    }
}

static void settle_call_sites(struct image *image)
{
    GArray *sites = image->call_sites;
    ranges_sort(sites, NULL);
    guint kept = 0;
    uint64_t end = 0;
    for (guint i = 0; i < sites->len; i++) {
        struct call_site site = g_array_index(sites, struct call_site, i);
        if (site.offset < end)
            continue;
        end = site.offset + site.size;
        g_array_index(sites, struct call_site, kept++) = site;
        g_array_append_val(image->landing_pads, site.pad);
    }
    g_array_set_size(sites, kept);
    ranges_sort(image->landing_pads, NULL);
}

/* Drops the ranges whose routine is no known function, as calls of it could not be noticed. */
static void settle_catch_ranges(struct image *image)
{
    GArray *all = image->catch_ranges;
    ranges_sort(all, NULL);
    guint kept = 0;
    uint64_t end = 0;
    for (guint i = 0; i < all->len; i++) {
        struct catch_range code = g_array_index(all, struct catch_range, i);
        struct function *routine = (struct function *)image_function_at(image, code.personality);
        if (code.offset < end || !routine || routine->offset != code.personality)
            continue;
        routine->is_personality = true;
        end = code.offset + code.size;
        g_array_index(all, struct catch_range, kept++) = code;
    }
    g_array_set_size(all, kept);
}

static int compare_exact_first(const void *left, const void *right)
{
    int order = ranges_compare(left, right);
    return order ? order
                 : ((const struct function *)right)->is_exact -
                       ((const struct function *)left)->is_exact;
}

/* Sorts the functions, and removes overlaps. An exact one stays whole; any other is cut short. */
static struct bounds remove_overlaps(GArray *unwound)
{
    if (!unwound || unwound->len == 0)
        return (struct bounds){0};
    ranges_sort(unwound, compare_exact_first);
    struct function *first = (void *)unwound->data;
    struct function *last = first;
    for (const struct function *next = first + 1; next < first + unwound->len; next++) {
        if (next->offset < end_of(last)) {
            if (last->is_exact || next->offset == last->offset)
                continue;
            last->size = next->offset - last->offset;
        }
        *++last = *next;
    }
    return (struct bounds){first, last + 1};
}

void functions_settle(struct image *image, GArray *unwound)
{
    struct bounds bounds = remove_overlaps(unwound);
    uint64_t done = 0;
    for (guint i = 0; i < image->symbols->len; i++) {
        const struct symbol *symbol = &g_array_index(image->symbols, struct symbol, i);
        divide(image->functions, &bounds, done, symbol->offset, NULL);
        done = symbol->offset + symbol->size;
        struct function whole = {symbol->offset, symbol->size, true, symbol->is_stub, false};
        if (symbol->is_exact)
            g_array_append_val(image->functions, whole);
        else
            divide(image->functions, &bounds, symbol->offset, done, symbol);
    }
    divide(image->functions, &bounds, done, UINT64_MAX, NULL);
    settle_call_sites(image);
    settle_catch_ranges(image);
    go_roles_settle(image);
    image_finish_names(image);
}
