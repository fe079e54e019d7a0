#include "daemon/saved/loader.h"

#include <string.h>

#include "daemon/base/arrays.h"
#include "daemon/base/fault.h"
#include "daemon/saved/images.h"

/* A cell whose bytes have not all come. */
struct awaited {
    enum table_id table;
    size_t row;
    size_t column;
    size_t size;
};

struct loader {
    struct excerpt *excerpt;
    uint64_t charged;
    GQueue awaited;
    GString *arrived; /* of the first of those */
};

struct loader *loader_new(struct budget *budget)
{
    struct loader *loader = g_new(struct loader, 1);
    *loader = (struct loader){excerpt_new(budget), .arrived = g_string_new(NULL)};
    return loader;
}

void loader_free(struct loader *loader)
{
    budget_give(loader->excerpt->budget, RESOURCE_CLIP_BYTES, loader->charged);
    excerpt_free(loader->excerpt);
    g_queue_clear_full(&loader->awaited, g_free);
    g_string_free(loader->arrived, true);
    g_free(loader);
}

static bool refuse(const char *reason, GError **error)
{
    return FAIL(error, FAULT_BAD_INPUT, "the saved capture is damaged: %s", reason);
}

static bool add_bytes(struct loader *loader, const uint8_t *bytes, size_t size, GError **error)
{
    while (size > 0) {
        const struct awaited *cell = g_queue_peek_head(&loader->awaited);
        if (!cell)
            return refuse("it has bytes that belong to no row", error);
        size_t piece = MIN(size, cell->size - loader->arrived->len);
        g_string_append_len(loader->arrived, (const char *)bytes, (gssize)piece);
        bytes += piece;
        size -= piece;
        if (loader->arrived->len < cell->size)
            break;
        void *whole = g_realloc(g_string_free(loader->arrived, false), cell->size);
        loader->arrived = g_string_new(NULL);
        excerpt_row(loader->excerpt, cell->table, cell->row)[cell->column] =
            excerpt_add_bytes(loader->excerpt, g_bytes_new_take(whole, cell->size));
        g_free(g_queue_pop_head(&loader->awaited));
    }
    return true;
}

static bool is_table_of(const struct table *table, const struct saved_part *part)
{
    bool is_same =
        g_str_equal(table->name, part->table) && table->column_count == part->columns->len;
    for (size_t i = 0; is_same && i < table->column_count; i++)
        is_same = g_str_equal(table->columns[i].name, part->columns->pdata[i]);
    return is_same;
}

/* No two cells share a text, since each copy of it would take memory that the file does not. */
static bool add_cell(struct loader *loader, struct awaited at, int64_t cell, const GPtrArray *texts,
                     guint *texts_used)
{
    const struct column *column = &saved_tables[at.table].columns[at.column];
    if (cell != 0 && column->kind == COLUMN_BYTES) {
        at.size = (size_t)cell;
        g_queue_push_tail(&loader->awaited, g_memdup2(&at, sizeof at));
        return cell > 0 && cell <= column->most;
    }
    if (cell != 0 && column_is_text(column)) {
        if (*texts_used == texts->len || cell != *texts_used + 1)
            return false;
        cell = excerpt_add_text(loader->excerpt, texts->pdata[(*texts_used)++]);
    }
    excerpt_row(loader->excerpt, at.table, at.row)[at.column] = cell;
    return true;
}

static bool add_rows(struct loader *loader, const struct saved_part *part, GError **error)
{
    enum table_id table = 0;
    while (table < TABLE_COUNT && !is_table_of(&saved_tables[table], part))
        table++;
    if (table == TABLE_COUNT)
        return refuse("it has a table or a column that its version does not", error);
    size_t columns = saved_tables[table].column_count;
    g_assert(columns > 0);
    if (part->size % (columns * sizeof(int64_t)) != 0 || loader->awaited.length > 0)
        return refuse("a part is cut short", error);

    struct excerpt *excerpt = loader->excerpt;
    size_t cells = part->size / sizeof(int64_t);
    if (array_length(excerpt->cells[table]) + cells > G_MAXUINT / sizeof(int64_t))
        return refuse("a table is too large", error);
    guint texts_used = 0;
    size_t first_row = excerpt_add_rows(excerpt, table, cells / columns);
    for (size_t i = 0; i < cells; i++) {
        int64_t cell = 0;
        memcpy(&cell, part->data + i * sizeof cell, sizeof cell);
        struct awaited at = {table, first_row + i / columns, .column = i % columns};
        if (!add_cell(loader, at, GINT64_FROM_LE(cell), part->texts, &texts_used))
            return refuse("a row has a wrong text or size", error);
    }
    return texts_used == part->texts->len || refuse("it has a text that belongs to no row", error);
}

bool loader_add(struct loader *loader, const struct saved_part *part, GError **error)
{
    if (!(part->table ? add_rows(loader, part, error)
                      : add_bytes(loader, part->data, part->size, error)))
        return false;
    uint64_t size = loader->excerpt->size + loader->arrived->len;
    if (!budget_take(loader->excerpt->budget, RESOURCE_CLIP_BYTES, size - loader->charged, error))
        return false;
    loader->charged = size;
    return true;
}

const struct excerpt *loader_finish(struct loader *loader, GError **error)
{
    if (loader->awaited.length > 0) {
        refuse("it ends too soon", error);
        return NULL;
    }
    return saved_images_read(loader->excerpt, error) ? loader->excerpt : NULL;
}
