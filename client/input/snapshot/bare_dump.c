#include "client/input/snapshot/bare_dump.h"

#include "client/input/snapshot/bare_unit.h"
#include "client/input/snapshot/device.h"
#include "client/input/snapshot/dstream.h"
#include "client/input/snapshot/program.h"

enum {
    MAX_LIKELY_IDS = 8, /* raw trace, misread as formatter frames, seems to have more */
    RAW_TRACE_ID = 1,
};

struct bare_dump {
    struct input input;
    struct file *file;
    GPtrArray *programs; /* struct program */
    bool is_raw;
    struct auxtrace_unit unit;
};

static bool find_core_kind(struct bare_dump *dump, const char *core, GError **error)
{
    const char **core_kind = &dump->unit.profile;
    *core_kind = core ? device_core_kind_named(core) : NULL;
    if (core && !*core_kind)
        return file_refuse(dump->file->path, error,
                           "--core: '%s' is not a name like cortex-m4, cortex-r5 or cortex-a53",
                           core);
    for (guint i = 0; i < dump->programs->len; i++) {
        const struct program *program = dump->programs->pdata[i];
        if (program->core_kind && *core_kind &&
            (**core_kind == 'm') != (*program->core_kind == 'm'))
            return file_refuse(program->name, error, "it was %sbuilt for a Cortex-M, unlike %s",
                               *program->core_kind == 'm' ? "" : "not ",
                               core ? "what --core names" : "another ELF file");
        *core_kind = *core_kind ? *core_kind : program->core_kind;
    }
    return *core_kind || file_refuse(dump->file->path, error,
                                     "no ELF file says what kind of core ran it: name that, as in "
                                     "--core cortex-m4");
}

/*
 * Decides between raw and framed. The wrong choice finds some sync points by chance, but the right
 * one finds more.
 */
static bool find_framing(struct bare_dump *dump, const struct sync_scan *scan, GError **error)
{
    uint64_t raw = sync_points_count(&scan->raw);
    uint64_t framed = sync_scan_count_framed(scan);
    bool has_likely_ids = !scan->has_reserved_id && scan->id_count <= MAX_LIKELY_IDS;
    dump->is_raw = framed < raw || (framed == raw && !has_likely_ids && !scan->has_port_sync);
    return !dump->is_raw || framed == 0 || !has_likely_ids ||
           file_refuse(dump->file->path, error,
                       "it does not show whether a formatter was on: give --trace-format raw or "
                       "--trace-format framed");
}

static bool find_trace_id(struct bare_dump *dump, const struct sync_scan *scan, const char *given,
                          GError **error)
{
    bool is_hexadecimal = given && g_ascii_strncasecmp(given, "0x", 2) == 0;
    guint64 wanted = 0;
    if (given &&
        !g_ascii_string_to_unsigned(is_hexadecimal ? given + 2 : given, is_hexadecimal ? 16 : 10, 1,
                                    SYNC_SCAN_IDS - 1, &wanted, NULL))
        return file_refuse(dump->file->path, error, "--trace-id: '%s' is not from 1 to 0x6f",
                           given);
    dump->unit.trace_id = given ? (int32_t)wanted : RAW_TRACE_ID;
    if (dump->is_raw || sync_points_count(&scan->framed[wanted]) > 0)
        return true;
    g_autoptr(GString) found = g_string_new(NULL);
    unsigned count = 0;
    for (int32_t id = 0; id < SYNC_SCAN_IDS; id++) {
        if (sync_points_count(&scan->framed[id]) == 0)
            continue;
        g_string_append_printf(found, "%s0x%x", count++ ? ", " : "", id);
        dump->unit.trace_id = id;
    }
    return (count == 1 && !given) ||
           file_refuse(dump->file->path, error,
                       "it has instruction trace with the ID%s %s: choose the core with --trace-id",
                       count == 1 ? "" : "s", found->str);
}

static bool has_sync(const struct sync_scan *scan, const char *format)
{
    bool may_be_raw = !format || g_str_equal(format, "raw");
    bool may_be_framed = !format || !may_be_raw;
    return (may_be_raw && sync_points_count(&scan->raw) > 0) ||
           (may_be_framed && sync_scan_count_framed(scan) > 0);
}

bool bare_dump_has_sync_point(struct file *file)
{
    struct sync_scan scan;
    sync_scan_file(&scan, file, false);
    return has_sync(&scan, NULL);
}

static bool describe_unit(struct bare_dump *dump, const struct board_options *board, GError **error)
{
    struct sync_scan scan;
    sync_scan_file(&scan, dump->file, false);
    if (!has_sync(&scan, board->format) && (board->trace_id || board->registers))
        sync_scan_file(&scan, dump->file, true);
    if (!has_sync(&scan, board->format))
        return file_refuse(dump->file->path, error,
                           "it is no perf.data, and has no sync point of ETM, PTM or ETE trace%s%s",
                           board->format ? " in the format " : "",
                           board->format ? board->format : "");
    dump->is_raw = g_strcmp0(board->format, "raw") == 0;
    if ((!board->format && !find_framing(dump, &scan, error)) ||
        !find_trace_id(dump, &scan, board->trace_id, error) ||
        !find_core_kind(dump, board->core, error))
        return false;
    const struct sync_points *points = dump->is_raw ? &scan.raw : &scan.framed[dump->unit.trace_id];
    return bare_unit_describe(&dump->unit, points, board->registers, dump->file->path, error);
}

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct bare_dump *dump = (struct bare_dump *)input;
    if (!feed_units(feed, &dump->unit, 1, error))
        return false;
    for (guint i = 0; i < dump->programs->len; i++) {
        if (!program_send(dump->programs->pdata[i], feed, dump->unit.cpu, 0, UINT64_MAX, error))
            return false;
    }
    struct auxtrace_aux aux = {
        .raw = dump->is_raw,
        .cpu = dump->unit.cpu,
        .trace_id = dump->is_raw ? dump->unit.trace_id : 0,
        .tid = AUXTRACE_NONE,
        .position = 1,
        .watermarks = {.sideband = 1, .trace = 2},
    };
    struct auxtrace_bytes all = file_part(dump->file, 0, dump->file->size);
    return feed_trace(feed, &aux, &all, 1, error);
}

static void destroy(struct input *input)
{
    struct bare_dump *dump = (struct bare_dump *)input;
    g_clear_pointer(&dump->programs, g_ptr_array_unref);
    file_free(dump->file);
    g_free(dump);
}

struct input *bare_dump_open(struct file *file, const struct input_options *options, GError **error)
{
    const struct board_options *board = &options->board;
    struct bare_dump *dump = g_new0(struct bare_dump, 1);
    dump->input = (struct input){.options = options, .push = push, .destroy = destroy};
    dump->file = file;
    if (g_strcmp0(board->format, "dstream") == 0) {
        dump->file = dstream_remove_footers(file, error);
        file_free(file);
    }
    dump->programs = dump->file ? program_list_open(board->programs, error) : NULL;
    if (!dump->programs || !describe_unit(dump, board, error)) {
        destroy(&dump->input);
        return NULL;
    }
    dump->input.trace_bytes = dump->file->size;
    return &dump->input;
}
