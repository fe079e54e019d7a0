#include "daemon/image/image.h"

#include "daemon/image/debug_info.h"

#include <string.h>

enum {
    EMPTY_IMAGE_BYTES = 4096
};

struct image *image_new(void)
{
    static _Atomic uint64_t serials;
    struct image *image = g_new0(struct image, 1);
    image->segments = g_array_new(false, false, sizeof(struct segment));
    image->symbols = g_array_new(false, false, sizeof(struct symbol));
    image->functions = g_array_new(false, false, sizeof(struct function));
    image->call_sites = g_array_new(false, false, sizeof(struct call_site));
    image->landing_pads = g_array_new(false, false, sizeof(uint64_t));
    image->catch_ranges = g_array_new(false, false, sizeof(struct catch_range));
    image->entry = UINT64_MAX;
    image->strings = g_string_chunk_new(4096);
    image->serial = ++serials;
    image->kept = kept_names_new(image->serial);
    block_cache_init(&image->blocks);
    return image;
}

void image_free(struct image *image)
{
    for (guint i = 0; i < image->segments->len; i++)
        g_free(g_array_index(image->segments, struct segment, i).bytes);
    g_array_unref(image->segments);
    g_array_unref(image->symbols);
    g_array_unref(image->functions);
    g_array_unref(image->call_sites);
    g_array_unref(image->landing_pads);
    g_array_unref(image->catch_ranges);
    g_string_chunk_free(image->strings);
    g_free(image->build_id);
    patch_sites_clear(&image->sites);
    debug_info_free(image->debug_info);
    g_free((void *)image->found_symbols);
    g_free((void *)image->found_functions);
    g_free(image->outlined_symbols.items);
    g_free(image->outlined_functions.items);
    kept_names_release(image->kept);
    block_cache_clear(&image->blocks);
    g_free(image);
}

struct image *image_new_raw(uint8_t *bytes, size_t size)
{
    struct image *image = image_new();
    struct segment all = {.size = size, .bytes = bytes};
    if (size > 0)
        g_array_append_val(image->segments, all);
    else
        g_free(bytes);
    image->is_linear = true;
    return image;
}

struct image *image_new_patch(const struct image *original, uint64_t offset, const uint8_t *bytes,
                              size_t size)
{
    struct image *image = image_new();
    const struct segment *around = image_segment_at(original, offset);
    uint64_t address = around ? around->address + (offset - around->offset) : offset;
    struct segment patch = {offset, size, address, g_memdup2(bytes, size)};
    g_array_append_val(image->segments, patch);
    image->original = original;
    return image;
}

void image_finish_names(struct image *image)
{
    image->found_symbols = g_malloc0_n(image->symbols->len, sizeof *image->found_symbols);
    image->found_functions = g_malloc0_n(image->functions->len, sizeof *image->found_functions);
    image->kept->mangled_size = image->string_bytes;
}

void image_share_kept_names(struct image *image, const struct image *other)
{
    kept_names_release(image->kept);
    image->kept = kept_names_retain(other->kept);
}

uint64_t image_size(const struct image *image)
{
    uint64_t size = EMPTY_IMAGE_BYTES + image->string_bytes + patch_sites_size(&image->sites) +
                    image->symbols->len * (sizeof(struct symbol) + sizeof(void *)) +
                    image->functions->len * (sizeof(struct function) + sizeof(void *)) +
                    image->catch_ranges->len * sizeof(struct catch_range) +
                    image->call_sites->len * (sizeof(struct call_site) + sizeof(uint64_t));
    for (guint i = 0; i < image->segments->len; i++)
        size += sizeof(struct segment) + g_array_index(image->segments, struct segment, i).size;
    return size + (image->debug_info ? image->debug_info->kept_bytes : 0);
}

static gboolean same_segment(const void *left, const void *right)
{
    const struct segment *a = left;
    const struct segment *b = right;
    return a->offset == b->offset && a->size == b->size && a->address == b->address &&
           memcmp(a->bytes, b->bytes, a->size) == 0;
}

static gboolean same_call_site(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct call_site)) == 0;
}

static gboolean same_catch_range(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct catch_range)) == 0;
}

static bool same_array(GArray *a, GArray *b, GEqualFunc same)
{
    size_t size = g_array_get_element_size(a);
    for (size_t i = 0; a->len == b->len && i < a->len; i++) {
        if (!same(a->data + i * size, b->data + i * size))
            return false;
    }
    return a->len == b->len;
}

static bool same_trampoline(const struct trampoline *a, const struct trampoline *b)
{
    return a->alias == b->alias && a->size == b->size && a->offset == b->offset &&
           a->has_code == b->has_code;
}

bool image_equal(const struct image *a, const struct image *b)
{
    return g_strcmp0(a->build_id, b->build_id) == 0 && a->entry == b->entry &&
           a->is_linear == b->is_linear && memcmp(a->anchors, b->anchors, sizeof a->anchors) == 0 &&
           same_array(a->segments, b->segments, same_segment) &&
           same_array(a->symbols, b->symbols, symbols_are_equal) &&
           same_array(a->functions, b->functions, functions_are_equal) &&
           same_array(a->call_sites, b->call_sites, same_call_site) &&
           same_array(a->catch_ranges, b->catch_ranges, same_catch_range) &&
           patch_sites_equal(&a->sites, &b->sites) &&
           same_trampoline(&a->trampoline, &b->trampoline) &&
           debug_info_equal(a->debug_info, b->debug_info);
}

const struct segment *image_segment_at(const struct image *image, uint64_t offset)
{
    if (image->is_linear)
        return ranges_find(image->segments, sizeof(struct segment), offset);
    for (guint i = 0; i < image->segments->len; i++) {
        const struct segment *segment = &g_array_index(image->segments, struct segment, i);
        if (offset - segment->offset < segment->size)
            return segment;
    }
    return NULL;
}

const struct segment *image_segment_at_address(const struct image *image, uint64_t address)
{
    if (image->is_linear)
        return image_segment_at(image, address);
    for (guint i = 0; i < image->segments->len; i++) {
        const struct segment *segment = &g_array_index(image->segments, struct segment, i);
        if (address - segment->address < segment->size)
            return segment;
    }
    return NULL;
}

const struct symbol *image_symbol_at(const struct image *image, uint64_t offset)
{
    if (image->is_outline)
        return range_list_find(image->outlined_symbols, offset);
    image = image->original ?: image;
    const struct symbol *entry = ranges_find(image->symbols, sizeof *entry, offset);
    if (!entry || !image->found_symbols)
        return entry;
    size_t index = (size_t)(entry - (const struct symbol *)image->symbols->data);
    const struct symbol *found = image->found_symbols[index];
    if (!found)
        image->found_symbols[index] = found = kept_names_symbol(image->kept, entry);
    return found;
}

enum anchor image_anchor_named(const char *name)
{
    if (strcmp(name, "_text") == 0)
        return ANCHOR_TEXT;
    return strcmp(name, "_stext") == 0 ? ANCHOR_STEXT : ANCHOR_NONE;
}
