#include "daemon/image/outline.h"

#include "daemon/image/functions.h"

enum {
    EMPTY_OUTLINE_BYTES = 2048
};

static const struct symbol *symbol_of(const struct image *outline, guint index)
{
    return outline->outlined_symbols.items[index];
}

static const struct function *function_of(const struct image *outline, guint index)
{
    return outline->outlined_functions.items[index];
}

static void look_up_names_of(const struct image *image, const struct image *earlier)
{
    for (guint i = 0; i < earlier->outlined_symbols.count; i++)
        image_symbol_at(image, symbol_of(earlier, i)->offset);
    for (guint i = 0; i < earlier->outlined_functions.count; i++)
        image_function_at(image, function_of(earlier, i)->offset);
}

/* Frees the array, and leaves no spare room. */
static struct range_list list_of(GPtrArray *ranges)
{
    struct range_list list = {g_memdup2(ranges->pdata, ranges->len * sizeof(void *)), ranges->len};
    g_ptr_array_unref(ranges);
    return list;
}

static struct range_list list_found_functions(const struct image *image)
{
    GPtrArray *found = g_ptr_array_new();
    for (guint i = 0; i < image->functions->len; i++) {
        const struct function *function = image->found_functions[i];
        if (!function)
            continue;
        g_ptr_array_add(found, (void *)function);
        image_symbol_at(image, function->offset); /* a profile names it by this symbol */
    }
    return list_of(found);
}

static struct range_list list_found_symbols(const struct image *image)
{
    GPtrArray *found = g_ptr_array_new();
    for (guint i = 0; i < image->symbols->len; i++) {
        const struct symbol *symbol = image->found_symbols[i];
        if (symbol)
            g_ptr_array_add(found, (void *)symbol);
    }
    return list_of(found);
}

struct image *outline_new(const struct image *image, const struct image *earlier)
{
    struct image *outline = image_new();
    outline->is_outline = true;
    outline->is_linear = image->is_linear;
    outline->go_counts_all_frames = image->go_counts_all_frames;
    outline->entry = image->entry;
    outline->build_id = g_strdup(image->build_id);
    for (guint i = 0; i < image->segments->len; i++) {
        struct segment segment = g_array_index(image->segments, struct segment, i);
        segment.bytes = NULL;
        g_array_append_val(outline->segments, segment);
    }
    if (earlier)
        look_up_names_of(image, earlier);
    outline->outlined_functions = list_found_functions(image);
    outline->outlined_symbols = list_found_symbols(image);
    image_share_kept_names(outline, image);
    return outline;
}

uint64_t outline_size(const struct image *outline)
{
    return EMPTY_OUTLINE_BYTES + outline->kept->size +
           outline->segments->len * sizeof(struct segment) +
           (outline->outlined_symbols.count + outline->outlined_functions.count) * sizeof(void *);
}

bool outline_has_layout_of(const struct image *outline, const struct image *image)
{
    if (g_strcmp0(outline->build_id, image->build_id) != 0 ||
        outline->segments->len != image->segments->len)
        return false;
    for (guint i = 0; i < image->segments->len; i++) {
        const struct segment *a = &g_array_index(outline->segments, struct segment, i);
        const struct segment *b = &g_array_index(image->segments, struct segment, i);
        if (a->offset != b->offset || a->size != b->size || a->address != b->address)
            return false;
    }
    return true;
}

static bool are_all_in(struct range_list some, GArray *all, GEqualFunc are_equal)
{
    for (guint i = 0; i < some.count; i++) {
        const void *other =
            ranges_find(all, g_array_get_element_size(all), *(const uint64_t *)some.items[i]);
        if (!other || !are_equal(some.items[i], other))
            return false;
    }
    return true;
}

bool outline_has_names_of(const struct image *outline, const struct image *image)
{
    return outline_has_layout_of(outline, image) &&
           are_all_in(outline->outlined_symbols, image->symbols, symbols_are_equal) &&
           are_all_in(outline->outlined_functions, image->functions, functions_are_equal);
}
