#include "client/input/perf/from_file.h"

#include "client/input/perf/coverage.h"
#include "client/input/perf/header.h"
#include "client/input/perf/order.h"
#include "client/input/perf/recording.h"
#include "client/input/perf/sender.h"

struct perf_file {
    struct input input;
    struct file *file;
    struct perf_recording *recording;
    GArray *units; /* struct auxtrace_unit */
};

static bool push(struct input *input, struct feed *feed, GError **error)
{
    struct perf_file *perf = (struct perf_file *)input;
    g_autofree char *directory = g_path_get_dirname(perf->file->path);
    struct perf_recording *recording = perf->recording;
    g_autoptr(PerfSender) sender = perf_sender_new(feed, &recording->setup, &recording->positions,
                                                   recording->sideband, directory);
    if (!perf_sender_send_units(sender, perf->units, error))
        return false;
    const struct perf_aux_ranges *ranges = perf_aux_queue_ranges(recording->aux);
    const GArray *list = ranges->list;
    struct auxtrace_watermarks watermarks = {0};
    for (guint i = 0; i < list->len; i++) {
        const struct perf_aux_range *range = &g_array_index(list, struct perf_aux_range, i);
        watermarks.sideband = MAX(watermarks.sideband, range->aux.horizon);
        watermarks.trace = i + 1 < list->len ? range[1].earliest_start : 0;
        if (!perf_sender_send_sideband(sender, watermarks.sideband, error) ||
            !perf_sender_send_range(sender, ranges, i, watermarks, error))
            return false;
    }
    perf_sender_finish(sender);
    return perf_sender_send_sideband(sender, INT64_MAX, error);
}

static void destroy(struct input *input)
{
    struct perf_file *perf = (struct perf_file *)input;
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
    if (!perf_header_read(perf->file, recording->setup.events, recording->setup.features,
                          recording->setup.options, &layout, error) ||
        !read_section(recording, layout.first_maps, error) ||
        !read_section(recording, layout.data, error) ||
        !perf_recording_check_units(recording, error))
        return false;
    perf_recording_finish(recording);
    struct perf_units *units = recording->setup.units;
    units->format->declare_units(units, G_MAXUINT, perf->units);
    if (perf->units->len == 0)
        return file_refuse(perf->file->path, error, "%s", units->format->why_no_unit_is_usable);
    perf_aux_queue_cut_all(recording->aux);
    g_autoptr(GArray) unit_marks = g_array_new(false, false, sizeof(struct perf_mark));
    g_autoptr(PerfCoverage) coverage =
        perf_coverage_new(&recording->setup, recording->sideband, false);
    perf_coverage_advance(coverage, recording->marks, recording->positions.latest, unit_marks);
    perf_order_ranges(&recording->setup, perf_aux_queue_ranges(recording->aux), unit_marks);
    return true;
}

struct input *perf_from_file(struct file *file, const struct input_options *options, GError **error)
{
    struct perf_file *perf = g_new0(struct perf_file, 1);
    perf->file = file;
    perf->recording = perf_recording_new(perf_records_of_file(file, options), options);
    perf->units = g_array_new(false, false, sizeof(struct auxtrace_unit));
    if (!read_all(perf, error)) {
        destroy(&perf->input);
        return NULL;
    }
    perf->input = (struct input){
        .options = options,
        .timed = perf->recording->setup.events->timed,
        .clock = perf_setup_clock(&perf->recording->setup),
        .trace_bytes = perf_aux_queue_ranges(perf->recording->aux)->bytes,
        .push = push,
        .destroy = destroy,
    };
    return &perf->input;
}
