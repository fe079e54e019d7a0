#include "daemon/saved/images.h"

#include "daemon/base/fault.h"
#include "daemon/image/debug_info.h"
#include "daemon/image/functions.h"
#include "daemon/image/go_roles.h"
#include "daemon/image/registry.h"
#include "daemon/saved/row_types.h"

/* It has the same bounds as `symbol`, and its own copy of the texts. */
static void add_symbol(struct image *image, const struct symbol *symbol, const GArray *aliases)
{
    g_autoptr(GString) packed = g_string_new(NULL);
    ARRAY_FOR_EACH(const struct alias, alias, aliases) {
        g_string_append_c(packed,
                          (char)(alias->is_resolver ? ALIAS_RESOLVER + alias->mode : ALIAS_PLAIN));
        g_string_append_len(packed, alias->name, (gssize)strlen(alias->name) + 1);
    }
    struct symbol own = {
        symbol->offset,
        symbol->size,
        symbol->address,
        name_make(image->strings, symbol->name.text),
        .aliases = aliases
                       ? g_string_chunk_insert_len(image->strings, packed->str, (gssize)packed->len)
                       : NULL,
        .is_exact = symbol->is_exact,
        .is_stub = symbol->is_stub,
    };
    image->string_bytes += own.name.json_length + 1 + packed->len;
    g_array_append_val(image->symbols, own);
}

static GArray *list_aliases(const struct symbol *symbol)
{
    GArray *aliases = NULL;
    for (struct alias alias = {0}; symbol_next_alias(symbol, &alias);)
        ARRAY_ADD(&aliases, &alias);
    return aliases;
}

struct image *saved_image_of_names(const struct image *image, GArray *offsets)
{
    struct image *names = image_new();
    names->build_id = g_strdup(image->build_id);
    names->is_linear = true;
    ranges_sort(offsets, NULL);
    const struct symbol *last_symbol = NULL;
    const struct function *last_function = NULL;
    ARRAY_FOR_EACH(const uint64_t, offset, offsets) {
        const struct symbol *symbol = image_symbol_at(image, *offset);
        const struct function *function = image_function_at(image, *offset);
        if (symbol && symbol != last_symbol) {
            g_autoptr(GArray) aliases = list_aliases(symbol);
            add_symbol(names, last_symbol = symbol, aliases);
        }
        if (function && function != last_function)
            g_array_append_vals(names->functions, last_function = function, 1);
    }
    image_finish_names(names);
    return names;
}

static void clear_row(struct image_row *row)
{
    ARRAY_FOR_EACH(struct segment_row, segment, row->segments)
        g_bytes_unref(segment->bytes);
    ARRAY_FOR_EACH(struct symbol_row, symbol, row->symbols)
        g_clear_pointer(&symbol->aliases, g_array_unref);
    ARRAY_FOR_EACH(struct debug_piece_row, piece, row->debug_pieces)
        g_bytes_unref(piece->bytes);
    GArray **lists[] = {&row->segments,     &row->symbols,     &row->functions,   &row->call_sites,
                        &row->catch_ranges, &row->patch_sites, &row->debug_pieces};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_clear_pointer(lists[i], g_array_unref);
}

static bool describe_debug_info(const struct debug_info *info, struct image_row *row)
{
    row->debug_file_size = info->file_size;
    ARRAY_FOR_EACH(const struct debug_piece, piece, info->pieces) {
        uint8_t *read = piece->bytes ? NULL : g_malloc(piece->size);
        struct debug_piece_row own = {piece->offset,
                                      piece->bytes ? g_bytes_new_static(piece->bytes, piece->size)
                                                   : g_bytes_new_take(read, piece->size)};
        ARRAY_ADD(&row->debug_pieces, &own);
        if (read && !debug_info_read(info, piece, 0, read, piece->size))
            return false;
    }
    return true;
}

/* The rows borrow the image's bytes. */
static bool write_image(struct row_writer *writer, const struct image *image)
{
    struct image_row row = {
        .is_present = true,
        .build_id = image->build_id,
        .is_linear = image->is_linear,
        .entry = image->entry,
        .trampoline = image->trampoline,
        .has_patch_sites = image->sites.list != NULL,
        .is_unpatched = image->sites.is_unpatched,
        .has_keys = image->sites.has_keys,
        .functions = g_array_ref(image->functions),
        .call_sites = g_array_ref(image->call_sites),
        .catch_ranges = g_array_ref(image->catch_ranges),
        .patch_sites = image->sites.list ? g_array_ref(image->sites.list) : NULL,
    };
    memcpy(row.anchors, image->anchors, sizeof row.anchors);
    ARRAY_FOR_EACH(const struct segment, segment, image->segments) {
        struct segment_row own = {segment->offset, segment->address,
                                  g_bytes_new_static(segment->bytes, segment->size)};
        ARRAY_ADD(&row.segments, &own);
    }
    ARRAY_FOR_EACH(const struct symbol, symbol, image->symbols) {
        struct symbol_row own = {*symbol, list_aliases(symbol)};
        ARRAY_ADD(&row.symbols, &own);
    }
    bool is_read = !image->debug_info || describe_debug_info(image->debug_info, &row);
    rows_write(writer, TABLE_IMAGES, &row);
    clear_row(&row);
    return is_read;
}

bool saved_images_write(struct excerpt *excerpt, const bool *is_reached, GError **error)
{
    struct row_writer writer;
    row_writer_init(&writer, excerpt);
    bool is_read = true;
    for (guint i = 0; i < excerpt->images->len; i++) {
        const struct image *image = excerpt->images->pdata[i];
        GArray *offsets = excerpt->named_offsets->pdata[i];
        if (is_reached[i]) {
            is_read &= write_image(&writer, image);
        } else if (offsets) {
            struct image *names = saved_image_of_names(image, offsets);
            write_image(&writer, names);
            image_free(names);
        } else {
            rows_write(&writer, TABLE_IMAGES, &(struct image_row){0});
        }
    }
    row_writer_clear(&writer);
    return is_read || FAIL(error, FAULT_BAD_INPUT, "a file's DWARF can no longer be read");
}

/* For an array of structs that begin with an offset and a size. */
static bool are_apart_and_in_order(GArray *ranges)
{
    uint64_t end = 0;
    for (size_t i = 0; i < ranges->len; i++) {
        const uint64_t *range = (const void *)(ranges->data + i * g_array_get_element_size(ranges));
        if (range[0] < end || __builtin_add_overflow(range[0], range[1], &end))
            return false;
    }
    return true;
}

static bool add_segments(struct image *image, const GArray *rows)
{
    ARRAY_FOR_EACH(const struct segment_row, row, rows) {
        size_t size = 0;
        const void *bytes = row->bytes ? g_bytes_get_data(row->bytes, &size) : NULL;
        if (size == 0 || row->offset > UINT64_MAX - size ||
            (image->is_linear && row->address != row->offset))
            return false;
        struct segment segment = {row->offset, size, row->address, g_memdup2(bytes, size)};
        g_array_append_val(image->segments, segment);
    }
    return image->is_linear ? are_apart_and_in_order(image->segments)
                            : image->segments->len <= IMAGE_MAX_SEGMENTS;
}

static bool add_patch_sites(struct image *image, const struct image_row *row)
{
    image->sites.is_unpatched = row->is_unpatched;
    image->sites.has_keys = row->has_keys;
    patch_sites_start(&image->sites);
    ARRAY_FOR_EACH(const struct patch_site, site, row->patch_sites) {
        if (site->expected >= site->form_count)
            return false;
        g_array_append_vals(image->sites.list, site, 1);
    }
    patch_sites_settle(&image->sites);
    return true;
}

static bool add_debug_info(struct image *image, const struct image_row *row)
{
    struct debug_info *info = image->debug_info =
        debug_info_new(&(struct blob){.fd = -1, .size = row->debug_file_size});
    ARRAY_FOR_EACH(const struct debug_piece_row, own, row->debug_pieces) {
        size_t size = 0;
        const void *bytes = own->bytes ? g_bytes_get_data(own->bytes, &size) : "";
        if (own->offset + size > info->file_size)
            return false;
        struct debug_piece piece = {own->offset, size, memcpy(g_malloc(size + 1), bytes, size)};
        g_array_append_val(info->pieces, piece);
        info->kept_bytes += size;
    }
    return true;
}

static void append_all(GArray *array, const GArray *more)
{
    if (more)
        g_array_append_vals(array, more->data, more->len);
}

static bool fill_image(struct image *image, const struct image_row *row)
{
    image->build_id = g_strdup(row->build_id);
    image->is_linear = row->is_linear;
    image->entry = row->entry;
    image->trampoline = row->trampoline;
    memcpy(image->anchors, row->anchors, sizeof image->anchors);
    ARRAY_FOR_EACH(const struct symbol_row, symbol, row->symbols)
        add_symbol(image, &symbol->symbol, symbol->aliases);
    append_all(image->functions, row->functions);
    append_all(image->call_sites, row->call_sites);
    append_all(image->catch_ranges, row->catch_ranges);
    ARRAY_FOR_EACH(const struct call_site, site, row->call_sites)
        g_array_append_val(image->landing_pads, site->pad);
    ranges_sort(image->landing_pads, NULL);
    go_roles_settle(image);
    image_finish_names(image);
    return saved_build_id_is_valid(row->build_id) && are_apart_and_in_order(image->symbols) &&
           are_apart_and_in_order(image->functions) && are_apart_and_in_order(image->call_sites) &&
           are_apart_and_in_order(image->catch_ranges) && add_segments(image, row->segments) &&
           (!row->has_patch_sites || add_patch_sites(image, row)) &&
           (!row->debug_pieces || add_debug_info(image, row));
}

/* A reference from the registry; or NULL. */
static struct image *read_image(struct row_reader *reader)
{
    struct image_row row = {0};
    struct image *image =
        rows_read(reader, TABLE_IMAGES, &row) && row.is_present ? image_new() : NULL;
    if (image && !fill_image(image, &row)) {
        rows_refuse(reader, TABLE_IMAGES, "the parts of an image do not fit together");
        g_clear_pointer(&image, image_free);
    }
    clear_row(&row);
    return image ? registry_share(image, reader->excerpt->budget, &reader->error) : NULL;
}

bool saved_images_read(struct excerpt *excerpt, GError **error)
{
    struct row_reader reader = {.excerpt = excerpt};
    while (rows_are_left(&reader, TABLE_IMAGES))
        g_ptr_array_add(excerpt->images, read_image(&reader));
    rows_expect_end(&reader, TABLE_IMAGES, TABLE_COUNT);
    if (reader.error)
        g_propagate_error(error, reader.error);
    return !reader.error;
}
