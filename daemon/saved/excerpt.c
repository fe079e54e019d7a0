#include "daemon/saved/excerpt.h"

#include "daemon/base/arrays.h"
#include "daemon/image/registry.h"

enum {
    EMPTY_EXCERPT_BYTES = 16 << 10, /* with the capture that it may belong to */
    BYTES_BYTES = 96,
};

static void free_bytes(void *bytes)
{
    g_bytes_unref(bytes);
}

static void free_offsets(void *offsets)
{
    if (offsets)
        g_array_unref(offsets);
}

struct excerpt *excerpt_new(struct budget *budget)
{
    struct excerpt *excerpt = g_new(struct excerpt, 1);
    *excerpt = (struct excerpt){
        .budget = budget,
        .texts = g_ptr_array_new(),
        .bytes = g_ptr_array_new_with_free_func(free_bytes),
        .strings = g_string_chunk_new(4096),
        .size = EMPTY_EXCERPT_BYTES,
        .images = g_ptr_array_new(),
        .named_offsets = g_ptr_array_new_with_free_func(free_offsets),
    };
    return excerpt;
}

void excerpt_free(struct excerpt *excerpt)
{
    if (!excerpt)
        return;
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&excerpt->cells[table], g_array_unref);
    g_ptr_array_unref(excerpt->texts);
    g_ptr_array_unref(excerpt->bytes);
    g_string_chunk_free(excerpt->strings);
    for (guint i = 0; i < excerpt->images->len; i++) {
        if (excerpt->images->pdata[i])
            registry_release(excerpt->images->pdata[i], excerpt->budget);
    }
    g_ptr_array_unref(excerpt->images);
    g_ptr_array_unref(excerpt->named_offsets);
    g_free(excerpt);
}

size_t excerpt_row_count(const struct excerpt *excerpt, enum table_id table)
{
    return array_length(excerpt->cells[table]) / saved_tables[table].column_count;
}

size_t excerpt_add_rows(struct excerpt *excerpt, enum table_id table, size_t count)
{
    size_t first = excerpt_row_count(excerpt, table);
    size_t columns = saved_tables[table].column_count;
    if (!excerpt->cells[table])
        excerpt->cells[table] = g_array_new(false, true, sizeof(int64_t));
    g_array_set_size(excerpt->cells[table], (guint)((first + count) * columns));
    excerpt->size += count * columns * sizeof(int64_t);
    return first;
}

int64_t *excerpt_row(const struct excerpt *excerpt, enum table_id table, size_t row)
{
    return &g_array_index(excerpt->cells[table], int64_t, row * saved_tables[table].column_count);
}

int64_t excerpt_add_text(struct excerpt *excerpt, const char *text)
{
    if (!text)
        return 0;
    g_ptr_array_add(excerpt->texts, g_string_chunk_insert(excerpt->strings, text));
    excerpt->size += sizeof text + strlen(text) + 1;
    return excerpt->texts->len;
}

int64_t excerpt_add_bytes(struct excerpt *excerpt, GBytes *bytes)
{
    if (!bytes || g_bytes_get_size(bytes) == 0) {
        g_bytes_unref(bytes);
        return 0;
    }
    g_ptr_array_add(excerpt->bytes, bytes);
    excerpt->size += BYTES_BYTES + g_bytes_get_size(bytes);
    return excerpt->bytes->len;
}
