#include "daemon/render/saved_writer.h"

/* A part ends with the first row that makes it this large. */
enum {
    PART_BYTES = 1 << 20
};

void saved_writer_clear(struct saved_writer *writer)
{
    g_queue_clear(&writer->bytes);
}

static void take_bytes(struct saved_writer *writer, GByteArray *data)
{
    while (writer->bytes.length > 0 && data->len < PART_BYTES) {
        size_t size = 0;
        const uint8_t *bytes = g_bytes_get_data(g_queue_peek_head(&writer->bytes), &size);
        size_t piece = MIN(size - writer->bytes_done, PART_BYTES - data->len);
        g_byte_array_append(data, bytes + writer->bytes_done, (guint)piece);
        writer->bytes_done = (writer->bytes_done + piece) % size;
        if (writer->bytes_done == 0)
            g_queue_pop_head(&writer->bytes);
    }
}

/* What a cell is in a part. A text is added to the open array, which has `texts` of them. */
static int64_t write_cell(struct saved_writer *writer, const struct column *column, int64_t cell,
                          struct json_writer *json, int64_t *texts)
{
    if (cell != 0 && column_is_text(column)) {
        json_writer_text(json, NULL, excerpt_text(writer->excerpt, cell));
        return ++*texts;
    }
    if (cell == 0 || column->kind != COLUMN_BYTES)
        return cell;
    GBytes *bytes = excerpt_bytes(writer->excerpt, cell);
    g_queue_push_tail(&writer->bytes, bytes);
    return (int64_t)g_bytes_get_size(bytes);
}

static void write_rows(struct saved_writer *writer, struct json_writer *json, GByteArray *data)
{
    const struct table *table = &saved_tables[writer->table];
    json_writer_text(json, "table", table->name);
    json_writer_begin_array(json, "columns");
    for (size_t i = 0; i < table->column_count; i++)
        json_writer_text(json, NULL, table->columns[i].name);
    json_writer_end_array(json);

    json_writer_begin_array(json, "texts");
    int64_t texts = 0;
    while (writer->row < excerpt_row_count(writer->excerpt, writer->table) &&
           data->len + json->size < PART_BYTES) {
        const int64_t *cells = excerpt_row(writer->excerpt, writer->table, writer->row++);
        for (size_t i = 0; i < table->column_count; i++) {
            int64_t cell =
                GINT64_TO_LE(write_cell(writer, &table->columns[i], cells[i], json, &texts));
            g_byte_array_append(data, (const uint8_t *)&cell, sizeof cell);
        }
    }
    json_writer_end_array(json);
}

bool saved_writer_add_part(struct saved_writer *writer, struct json_writer *json)
{
    while (writer->table < TABLE_COUNT &&
           writer->row == excerpt_row_count(writer->excerpt, writer->table)) {
        writer->table++;
        writer->row = 0;
    }
    if (writer->table == TABLE_COUNT && writer->bytes.length == 0)
        return false;

    g_autoptr(GByteArray) data = g_byte_array_new();
    json_writer_begin_object(json, "part");
    if (writer->bytes.length > 0)
        take_bytes(writer, data);
    else
        write_rows(writer, json, data);
    json_writer_end_object(json);
    g_autofree char *base64 = g_base64_encode(data->data, data->len);
    json_writer_text(json, "data", base64);
    return true;
}
