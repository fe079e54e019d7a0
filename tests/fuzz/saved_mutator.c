/*
 * Mutates a saved capture. Its records are compressed and have checksums, so this mostly unpacks
 * them, changes their cells, rows, texts or bytes, and packs them again.
 */
#include "client/base/member.h"
#include "client/input/saved/saved_file.h"
#include "daemon/saved/tables.h"
#include "tests/fuzz/saved_verdicts.h"

#include <sys/mman.h>
#include <unistd.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

struct part {
    json_t *json;
    GByteArray *data;
    const struct table *table; /* NULL unless the data is whole rows of it */
};

static void clear_part(void *pointer)
{
    struct part *part = pointer;
    json_decref(part->json);
    g_byte_array_unref(part->data);
}

static size_t row_bytes(const struct table *table)
{
    return table->column_count * sizeof(int64_t);
}

static void add_part(GArray *parts, json_t *json, struct cursor data)
{
    struct part part = {json_incref(json), g_byte_array_new(), NULL};
    g_byte_array_append(part.data, data.at, (guint)data.left);
    for (const struct table *table = saved_tables; table < saved_tables + TABLE_COUNT; table++) {
        if (g_str_equal(table->name, member_text(json, "table", "")) && data.left > 0 &&
            data.left % row_bytes(table) == 0)
            part.table = table;
    }
    g_array_append_val(parts, part);
}

/* The head comes first. Returns false if the input is not a whole file. */
static bool unpack(GBytes *input, GArray *parts)
{
    g_autoptr(File) file = file_new_scratch("input", true, NULL);
    g_assert_true(file_append(
        file, cursor_over(g_bytes_get_data(input, NULL), g_bytes_get_size(input)), NULL));
    struct saved_reader reader;
    bool is_read = saved_reader_open(&reader, file, NULL);
    if (is_read)
        add_part(parts, reader.head, cursor_over("", 0));
    while (is_read && (is_read = saved_reader_next(&reader, NULL)) && reader.part)
        add_part(parts, reader.part, reader.data);
    saved_reader_clear(&reader);
    return is_read;
}

static size_t pack(const GArray *parts, uint8_t *data, size_t max_size)
{
    g_autofree struct output *output = output_new(memfd_create("output", 0));
    saved_file_write_head(output, g_array_index(parts, struct part, 0).json);
    for (guint i = 1; i < parts->len; i++) {
        const struct part *part = &g_array_index(parts, struct part, i);
        saved_file_write_part(output, part->json, cursor_over(part->data->data, part->data->len));
    }
    saved_file_write_end(output);
    g_assert_true(output_flush(output));
    ssize_t size = pread(output->fd, data, max_size, 0);
    close(output->fd);
    return (size_t)size;
}

static size_t below(GRand *random, size_t end)
{
    return g_rand_int(random) % end;
}

static int64_t *any_cell(GRand *random, const struct part *part, size_t column)
{
    size_t row = below(random, part->data->len / row_bytes(part->table));
    return (int64_t *)(void *)(part->data->data + row * row_bytes(part->table)) + column;
}

/* Mostly one that the column allows, since only the checks across cells can then stop it. */
static int64_t choose_value(GRand *random, const struct part *part, size_t index, int64_t old)
{
    const struct column *column = &part->table->columns[index];
    bool is_number = column->kind <= COLUMN_UNSIGNED;
    int64_t most = column->size < 8 ? MIN(column->most, UINT32_MAX) : column->most;
    if (is_number && column->least == 0 && most < 16)
        return (int64_t)(((uint64_t)old + 1 + below(random, (size_t)most)) % (uint64_t)(most + 1));
    switch (below(random, is_number ? 9 : 5)) {
    case 0:
        return 0;
    case 1:
        return *any_cell(random, part, index);
    case 2:
        return (int64_t)below(random, 8);
    case 3:
        return (int64_t)((uint64_t)old + (g_rand_boolean(random) ? 1 : UINT64_MAX));
    case 4:
        return (int64_t)((uint64_t)old + 4 * below(random, 33) - 64);
    case 5:
        return most;
    case 6:
        return column->size < 8 ? MAX(column->least, -1) : column->least;
    case 7:
        return column->size < 8 ? most - 1 : -1;
    default:
        return old ^ INT64_C(1) << below(random, 8 * column->size - 1);
    }
}

static void change_cell(GRand *random, const struct part *part)
{
    size_t index = below(random, part->table->column_count);
    const struct column *column = &part->table->columns[index];
    bool shapes_file =
        column_is_text(column) || column->kind == COLUMN_BYTES || column->kind >= COLUMN_LIST;
    if (shapes_file && below(random, 8) > 0)
        return;
    int64_t *cell = any_cell(random, part, index);
    *cell = choose_value(random, part, index, *cell);
}

/* Adds to one of the cells that say how many rows of the table there are. */
static void change_count(GRand *random, GArray *parts, const struct table *table, int change)
{
    int64_t *chosen = NULL;
    size_t seen = 0;
    for (guint i = 0; i < parts->len; i++) {
        const struct part *part = &g_array_index(parts, struct part, i);
        for (size_t j = 0; part->table && j < part->table->column_count; j++) {
            const struct column *column = &part->table->columns[j];
            int64_t *cell = any_cell(random, part, j);
            if (column->kind == COLUMN_LIST && saved_tables + column->table == table &&
                (change > 0 || *cell > 0) && below(random, ++seen) == 0)
                chosen = cell;
        }
    }
    if (chosen)
        *chosen = (int64_t)((uint64_t)*chosen + (uint64_t)change);
}

static void copy_or_remove_row(GRand *random, GArray *parts, struct part *part)
{
    guint size = (guint)row_bytes(part->table);
    const uint8_t *row = (const uint8_t *)any_cell(random, part, 0);
    g_autofree uint8_t *copy = g_memdup2(row, size);
    bool removes = part->data->len > size && g_rand_boolean(random);
    if (removes)
        g_byte_array_remove_range(part->data, (guint)(row - part->data->data), size);
    else
        g_byte_array_append(part->data, copy, size);
    change_count(random, parts, part->table, removes ? -1 : 1);
}

static void change_bytes(GRand *random, GByteArray *data)
{
    size_t start = below(random, data->len);
    size_t size = MIN(data->len - start, 32);
    LLVMFuzzerMutate(data->data + start, size, size);
}

/* Changes one of its texts or, if it has none, anything in it. */
static void change_json(GRand *random, struct part *part)
{
    json_t *texts = json_object_get(part->json, "texts");
    size_t index = below(random, MAX(json_array_size(texts), 1));
    json_t *text = json_array_get(texts, index);
    g_autofree char *old = json_dumps(text ?: part->json, JSON_ENCODE_ANY);
    size_t room = strlen(old) + 300;
    old = g_realloc(old, room);
    json_t *changed =
        json_loadb(old, LLVMFuzzerMutate((uint8_t *)old, strlen(old), room), JSON_DECODE_ANY, NULL);
    if (changed && text)
        json_array_set(texts, index, changed);
    else if (json_is_object(changed))
        json_object_update(part->json, changed);
    json_decref(changed);
}

/* A table is chosen by its number of columns, so that each column gets its share. */
static struct part *choose_part(GRand *random, GArray *parts)
{
    struct part *chosen = NULL;
    size_t total = 0;
    for (guint i = 0; i < parts->len; i++) {
        struct part *part = &g_array_index(parts, struct part, i);
        size_t weight = 4 + (part->table ? part->table->column_count : 0);
        if (below(random, total += weight) < weight)
            chosen = part;
    }
    return chosen;
}

static void change(GRand *random, GArray *parts)
{
    struct part *part = choose_part(random, parts);
    size_t choice = below(random, 40);
    if (choice == 0 || part->data->len == 0)
        change_json(random, part);
    else if (!part->table)
        change_bytes(random, part->data);
    else if (choice == 1)
        copy_or_remove_row(random, parts, part);
    else
        change_cell(random, part);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof(struct part));
    g_array_set_clear_func(parts, clear_part);
    g_autoptr(GBytes) input = g_bytes_new_static(data, size);
    bool is_hopeless =
        saved_verdicts.last_accepted &&
        g_hash_table_contains(saved_verdicts.refused, GUINT_TO_POINTER(g_bytes_hash(input)));
    if (below(random, 32) == 0 ||
        !unpack(is_hopeless ? saved_verdicts.last_accepted : input, parts))
        return LLVMFuzzerMutate(data, size, max_size);
    for (size_t count = 1 + below(random, 16); count > 0; count--)
        change(random, parts);
    return pack(parts, data, max_size);
}
