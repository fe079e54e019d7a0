#include "daemon/saved/rows.h"

#include "daemon/base/fault.h"
#include "daemon/image/functions.h"

static int64_t load_number(const struct column *column, const void *at)
{
    bool is_signed = column->kind == COLUMN_SIGNED;
    switch (column->size) {
    case 1:
        return is_signed ? (int64_t) * (const int8_t *)at : *(const uint8_t *)at;
    case 2:
        return is_signed ? (int64_t) * (const int16_t *)at : *(const uint16_t *)at;
    case 4:
        return is_signed ? (int64_t) * (const int32_t *)at : *(const uint32_t *)at;
    default:
        return *(const int64_t *)at;
    }
}

static void store_number(const struct column *column, void *at, int64_t value)
{
    switch (column->size) {
    case 1:
        *(uint8_t *)at = (uint8_t)value;
        break;
    case 2:
        *(uint16_t *)at = (uint16_t)value;
        break;
    case 4:
        *(uint32_t *)at = (uint32_t)value;
        break;
    default:
        *(int64_t *)at = value;
    }
}

static void free_array(void *array)
{
    if (array)
        g_array_unref(array);
}

void row_writer_init(struct row_writer *writer, struct excerpt *excerpt)
{
    *writer = (struct row_writer){excerpt, g_hash_table_new(NULL, NULL), g_ptr_array_new(),
                                  g_ptr_array_new_with_free_func(free_array)};
}

void row_writer_clear(struct row_writer *writer)
{
    g_hash_table_unref(writer->numbers);
    g_ptr_array_unref(writer->dsos);
    g_ptr_array_unref(writer->named_offsets);
}

static int64_t number_of(const struct row_writer *writer, const void *pointer)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(writer->numbers, pointer));
}

static int64_t write_dso(struct row_writer *writer, const struct dso *dso)
{
    if (number_of(writer, dso) == 0) {
        g_ptr_array_add(writer->dsos, (void *)dso);
        g_ptr_array_add(writer->named_offsets, NULL);
        g_hash_table_insert(writer->numbers, (void *)dso, GUINT_TO_POINTER(writer->dsos->len));
    }
    return number_of(writer, dso);
}

/* A symbol and a function both begin with their offset. */
static int64_t write_offset(struct row_writer *writer, int64_t dso, const uint64_t *offset)
{
    if (dso == 0)
        return 0;
    ARRAY_ADD((GArray **)&writer->named_offsets->pdata[dso - 1], offset);
    return (int64_t)(*offset + 1);
}

static int64_t write_list(struct row_writer *writer, enum table_id id, const GArray *list)
{
    const struct table *table = &saved_tables[id];
    for (size_t i = 0; i < list->len; i++)
        rows_write(writer, id,
                   table->is_counted ? g_array_index(list, void *, i)
                                     : list->data + i * table->row_size);
    return list->len;
}

static int64_t write_pointer(struct row_writer *writer, const struct column *column, void *pointer,
                             int64_t dso)
{
    switch (column->kind) {
    case COLUMN_TEXT:
        return excerpt_add_text(writer->excerpt, pointer);
    case COLUMN_NAME:
        return excerpt_add_text(writer->excerpt, ((const struct name *)pointer)->text);
    case COLUMN_BYTES:
        return excerpt_add_bytes(writer->excerpt, g_bytes_ref(pointer));
    case COLUMN_DSO:
        return write_dso(writer, pointer);
    case COLUMN_THREAD:
        return number_of(writer, pointer);
    case COLUMN_LIST:
        return write_list(writer, column->table, pointer);
    case COLUMN_ROW:
        rows_write(writer, column->table, pointer);
        return 1;
    default:
        return write_offset(writer, dso, pointer);
    }
}

void rows_write(struct row_writer *writer, enum table_id id, const void *row)
{
    const struct table *table = &saved_tables[id];
    /* No table has rows of its own within its rows, so these cells stay where they are. */
    int64_t *cells = excerpt_row(writer->excerpt, id, excerpt_add_rows(writer->excerpt, id, 1));
    int64_t dso = 0;
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column *column = &table->columns[i];
        const void *at = (const char *)row + column->offset;
        if (column->kind <= COLUMN_UNSIGNED)
            cells[i] = load_number(column, at);
        else if (*(void *const *)at)
            cells[i] = write_pointer(writer, column, *(void *const *)at, dso);
        dso = column->kind == COLUMN_DSO ? cells[i] : dso;
    }
}

bool rows_refuse(struct row_reader *reader, enum table_id table, const char *reason)
{
    if (!reader->error)
        g_set_error(&reader->error, FAULT, FAULT_BAD_INPUT, "the saved table %s is damaged: %s",
                    saved_tables[table].name, reason);
    return false;
}

static void *find_numbered(const GPtrArray *all, int64_t number)
{
    return all && number > 0 && number <= all->len ? all->pdata[number - 1] : NULL;
}

static void read_list(struct row_reader *reader, enum table_id id, int64_t count, GArray **list)
{
    const struct table *table = &saved_tables[id];
    *list = g_array_new(false, true, (guint)(table->is_counted ? sizeof(void *) : table->row_size));
    for (guint i = 0; i < count && !reader->error; i++) {
        g_array_set_size(*list, i + 1);
        rows_read(reader, id,
                  table->is_counted
                      ? g_array_index(*list, void *, i) = g_atomic_rc_box_alloc0(table->row_size)
                      : (*list)->data + i * table->row_size);
    }
}

/* Returns whether the cell, which is not 0, is in range. */
static bool read_pointer(struct row_reader *reader, const struct column *column, int64_t cell,
                         const struct dso *dso, void **at)
{
    const struct image *image = dso ? dso->image : NULL;
    switch (column->kind) {
    case COLUMN_TEXT:
    case COLUMN_NAME:
        if (strlen(excerpt_text(reader->excerpt, cell)) > (uint64_t)column->most)
            return false;
        *at = (void *)excerpt_text(reader->excerpt, cell);
        if (column->kind == COLUMN_NAME)
            *at = (void *)machine_restore_name(reader->machine, *at);
        return true;
    case COLUMN_BYTES:
        *at = g_bytes_ref(excerpt_bytes(reader->excerpt, cell));
        return true;
    case COLUMN_DSO:
    case COLUMN_THREAD:
        *at = find_numbered(column->kind == COLUMN_DSO ? reader->dsos : reader->threads, cell);
        return *at != NULL;
    case COLUMN_SYMBOL:
        *at = image ? (void *)image_symbol_at(image, (uint64_t)cell - 1) : NULL;
        return true;
    case COLUMN_FUNCTION:
        *at = image ? (void *)image_function_at(image, (uint64_t)cell - 1) : NULL;
        return true;
    case COLUMN_LIST:
        if (cell < 0 || cell > column->most)
            return false;
        read_list(reader, column->table, cell, (GArray **)at);
        return true;
    default:
        rows_read(reader, column->table,
                  *at = g_atomic_rc_box_alloc0(saved_tables[column->table].row_size));
        return cell == 1;
    }
}

static bool read_number(const struct column *column, int64_t cell, void *at)
{
    if (cell < column->least || cell > column->most)
        return false;
    store_number(column, at, cell);
    return load_number(column, at) == cell;
}

/* A return address keeps the symbol of its call. Any other would give a senseless `symoff`. */
static void drop_unless_at(const struct symbol **symbol, uint64_t offset)
{
    if (*symbol &&
        offset - (*symbol)->offset > MIN((*symbol)->size, INT64_MAX / 2) + INSTRUCTION_MAX_BYTES)
        *symbol = NULL;
}

bool rows_read(struct row_reader *reader, enum table_id id, void *row)
{
    if (!rows_are_left(reader, id))
        return rows_refuse(reader, id, "it has too few rows");
    const struct table *table = &saved_tables[id];
    const int64_t *cells = excerpt_row(reader->excerpt, id, reader->next[id]++);
    const struct dso *dso = NULL;
    for (size_t i = 0; i < table->column_count && !reader->error; i++) {
        const struct column *column = &table->columns[i];
        void *at = (char *)row + column->offset;
        bool is_valid = column->kind <= COLUMN_UNSIGNED ? read_number(column, cells[i], at)
                        : cells[i] == 0                 ? !column->is_required
                                        : read_pointer(reader, column, cells[i], dso, at);
        if (!is_valid) {
            g_autofree char *reason =
                g_strdup_printf("row %zu has a wrong %s", reader->next[id], column->name);
            return rows_refuse(reader, id, reason);
        }
        if (column->is_in_symbol)
            drop_unless_at((void *)((char *)row + column[-1].offset), (uint64_t)cells[i]);
        dso = column->kind == COLUMN_DSO ? *(const struct dso **)at : dso;
    }
    return !reader->error;
}

void rows_expect_end(struct row_reader *reader, enum table_id first, enum table_id end)
{
    for (enum table_id table = first; table < end; table++) {
        if (rows_are_left(reader, table))
            rows_refuse(reader, table, "it has rows that nothing uses");
    }
}
