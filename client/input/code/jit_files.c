#include "client/input/code/jit_files.h"

#include <inttypes.h>
#include <string.h>

enum {
    JITDUMP_MAGIC = 0x4a695444,
    HEADER_BYTES = 40,
    FLAG_COUNTS_TICKS = 1,
    RECORD_HEADER_BYTES = 16,
    RECORD_LOAD = 0,
    RECORD_MOVE = 1,
    MAX_RECORD_START = 64 << 10, /* for the fields and the name */
    MAX_LINE_BYTES = 64 << 10,
};

static void clear_function(void *function)
{
    g_free(((struct jit_function *)function)->name);
}

GArray *jit_functions_new(void)
{
    GArray *functions = g_array_new(false, false, sizeof(struct jit_function));
    g_array_set_clear_func(functions, clear_function);
    return functions;
}

static bool is_possible(const struct jit_function *function)
{
    return function->size > 0 && function->address <= INT64_MAX &&
           function->size <= INT64_MAX - function->address;
}

static bool stop(struct jitdump *dump, const char *cause, const struct input_options *options)
{
    input_warn(options, "%s: damaged at offset %" PRIu64 ": %s", dump->file->path, dump->next,
               cause);
    dump->is_damaged = true;
    return false;
}

static bool read_header(struct jitdump *dump, const struct input_options *options)
{
    struct cursor header = file_read(dump->file, 0, HEADER_BYTES);
    uint32_t magic = cursor_u32(&header);
    cursor_skip(&header, sizeof(uint32_t)); /* version */
    uint32_t size = cursor_u32(&header);
    cursor_skip(&header, 3 * sizeof(uint32_t)); /* machine, padding, pid */
    dump->created = cursor_u64(&header);
    dump->counts_ticks = cursor_u64(&header) & FLAG_COUNTS_TICKS;
    if (header.overrun)
        return false;
    if (magic != JITDUMP_MAGIC || size < HEADER_BYTES)
        return stop(dump, "this is not a little-endian jitdump", options);
    dump->next = size;
    return true;
}

static bool read_record(struct jitdump *dump, GArray *functions,
                        const struct input_options *options)
{
    struct cursor head = file_read(dump->file, dump->next, RECORD_HEADER_BYTES);
    uint32_t type = cursor_u32(&head);
    uint32_t size = cursor_u32(&head);
    struct jit_function function = {.timestamp = cursor_u64(&head)};
    if (head.overrun || size > dump->file->size - dump->next)
        return false;
    if (size < RECORD_HEADER_BYTES)
        return stop(dump, "a record is smaller than its own header", options);
    if (type == RECORD_LOAD || type == RECORD_MOVE) {
        struct cursor body = file_read(dump->file, dump->next, MIN(size, MAX_RECORD_START));
        size_t whole = body.left;
        /* pid, tid, vma and, for a move, the old address */
        cursor_skip(&body, RECORD_HEADER_BYTES + (type == RECORD_MOVE ? 3 : 2) * sizeof(uint64_t));
        function.address = cursor_u64(&body);
        function.size = cursor_u64(&body);
        function.index = cursor_u64(&body);
        const char *name = type == RECORD_LOAD ? cursor_string(&body) : NULL;
        uint64_t used = whole - body.left;
        if (body.overrun || (name && function.size > size - used))
            return stop(dump, "a record is shorter than its content", options);
        function.code_offset = dump->next + used;
        if (is_possible(&function)) {
            function.name = g_strdup(name);
            g_array_append_val(functions, function);
        }
    }
    dump->next += size;
    return true;
}

void jitdump_read(struct jitdump *dump, GArray *functions, const struct input_options *options)
{
    file_refresh(dump->file);
    bool goes_on = !dump->is_damaged && (dump->next > 0 || read_header(dump, options));
    while (goes_on)
        goes_on = read_record(dump, functions, options);
}

/* "START SIZE name", with hexadecimal numbers. */
static void read_line(const char *line, GArray *functions)
{
    char *rest = NULL;
    struct jit_function function = {.address = g_ascii_strtoull(line, &rest, 16)};
    function.size = g_ascii_strtoull(rest, &rest, 16);
    if (!is_possible(&function) || !g_ascii_isspace(*rest))
        return;
    function.name = g_strstrip(g_strdup(rest));
    if (*function.name)
        g_array_append_val(functions, function);
    else
        g_free(function.name);
}

static void read_lines(struct perf_map *map, const uint8_t *text, size_t length, GArray *functions,
                       const struct input_options *options)
{
    g_autofree char *lines = g_strndup((const char *)text, length);
    for (char *rest = lines; rest;) {
        const char *line = g_strstrip(strsep(&rest, "\n"));
        if (!strchr(line, '\r')) {
            read_line(line, functions);
        } else if (!map->has_warned) {
            map->has_warned = true;
            input_warn(options,
                       "%s: skipping lines with a carriage return inside them: save the file with "
                       "LF or CRLF line ends",
                       map->file->path);
        }
    }
}

/* How much of the text is whole lines. */
static size_t whole_length(struct cursor text)
{
    const uint8_t *last_newline = memrchr(text.at, '\n', text.left);
    return last_newline ? (size_t)(last_newline + 1 - text.at) : 0;
}

void perf_map_read(struct perf_map *map, bool may_grow, GArray *functions,
                   const struct input_options *options)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    uint64_t old_size = map->file->size;
    file_refresh(map->file);
    if (map->next == 0 &&
        cursor_starts_with(file_read(map->file, 0, MAX_LINE_BYTES), byte_order_mark))
        map->next = strlen(byte_order_mark);
    for (;;) {
        struct cursor text = file_read(map->file, map->next, MAX_LINE_BYTES);
        size_t length = whole_length(text);
        bool is_too_long = length == 0 && text.left == MAX_LINE_BYTES;
        if (length == 0 && !is_too_long) {
            /* An unfinished last line is read again once its newline has been written. */
            bool has_settled = !may_grow || (map->was_read && old_size == map->file->size);
            if (has_settled && !map->is_in_long_line && map->unended_read_to < map->file->size) {
                read_lines(map, text.at, text.left, functions, options);
                map->unended_read_to = map->file->size;
            }
            map->was_read = true;
            return;
        }
        /* A line that is too long is cut, and the rest of it is skipped. */
        size_t skipped = 0;
        while (map->is_in_long_line && skipped < text.left && text.at[skipped] != '\n')
            skipped++;
        length = is_too_long ? text.left : length;
        read_lines(map, text.at + skipped, length - skipped, functions, options);
        map->next += length;
        map->is_in_long_line = is_too_long;
    }
}
