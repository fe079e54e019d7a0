#include "client/input/perf/from_file.h"

#include "client/input/perf/coverage.h"
#include "client/input/perf/header.h"
#include "client/input/perf/order.h"
#include "client/input/perf/sender.h"

struct perf_file {
    struct input input;
    struct file *file;
    struct perf_recording *recording;
    GArray *units; /* struct auxtrace_unit */
    struct perf_aux_ranges *ranges;
};

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct perf_file *perf = (struct perf_file *)input;
    g_autofree char *directory = g_path_get_dirname(perf->file->path);
    g_autoptr(PerfSender) sender = perf_sender_new(feed, perf->recording, directory);
    if (!perf_sender_send_units(sender, perf->units, error))
        return false;
    const GArray *list = perf->ranges->list;
    struct auxtrace_watermarks watermarks = {0};
    for (guint i = 0; i < list->len; i++) {
        const struct perf_aux_range *range = &g_array_index(list, struct perf_aux_range, i);
        watermarks.sideband = MAX(watermarks.sideband, range->aux.horizon);
        watermarks.trace = i + 1 < list->len ? range[1].earliest_start : 0;
        if (!perf_sender_send_sideband(sender, watermarks.sideband, error) ||
            !perf_sender_send_range(sender, perf->ranges, i, watermarks, error))
            return false;
    }
    perf_sender_finish(sender);
    return perf_sender_send_sideband(sender, INT64_MAX, error);
}

static void destroy(struct input *input)
{
    struct perf_file *perf = (struct perf_file *)input;
    perf_aux_ranges_free(perf->ranges);
    g_array_unref(perf->units);
    perf_recording_free(perf->recording);
    file_free(perf->file);
    g_free(perf);
}

static bool read_section(struct perf_recording *recording, struct perf_section section,
                         GError **error)
{
    perf_records_seek(recording->records, section.offset, section.size);
    struct perf_record record;
    while (perf_records_next(recording->records, &record)) {
        if (!perf_recording_add(recording, &record, error))
            return false;
    }
    return true;
}

static bool read_all(struct perf_file *perf, GError **error)
{
    struct perf_recording *recording = perf->recording;
    struct perf_layout layout;
    if (!perf_header_read(perf->file, recording->events, recording->features, recording->options,
                          &layout, error) ||
        !read_section(recording, layout.first_maps, error) ||
        !read_section(recording, layout.data, error) ||
        !perf_recording_check_units(recording, error))
        return false;
    perf_recording_finish(recording);
    perf_units_settle(recording->units, G_MAXUINT, perf->units);
    if (perf->units->len == 0)
        return file_refuse(perf->file->path, error, "no trace unit has a valid trace ID");
    perf_aux_ranges_cut(perf->ranges, recording->aux->len);
    g_autoptr(GArray) marks = g_array_new(false, false, sizeof(struct perf_mark));
    g_autoptr(PerfCoverage) coverage = perf_coverage_new(recording, false);
    perf_coverage_advance(coverage, recording->latest, marks);
    perf_order_ranges(perf->ranges, marks);
    return true;
}

struct input *perf_from_file(struct file *file, const struct input_options *options, GError **error)
{
    struct perf_file *perf = g_new0(struct perf_file, 1);
    perf->file = file;
    perf->recording = perf_recording_new(perf_records_of_file(file, options), options);
    perf->units = g_array_new(false, false, sizeof(struct auxtrace_unit));
    perf->ranges = perf_aux_ranges_new(perf->recording);
    if (!read_all(perf, error)) {
        destroy(&perf->input);
        return NULL;
    }
    perf->input = (struct input){
        .options = options,
        .timed = perf->recording->events->timed,
        .clock = perf_recording_clock(perf->recording),
        .trace_bytes = perf->ranges->bytes,
        .push = push,
        .destroy = destroy,
    };
    return &perf->input;
}
