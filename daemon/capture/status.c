#include "daemon/capture/status.h"

#include "daemon/base/arrays.h"
#include "proto/wire.h"

enum {
    LABEL_BYTES_PER_ROW = 128
};

static const char *text_of(const struct name *name)
{
    return name ? name->text : NULL;
}

static json_t *describe_thread(const struct thread *thread, struct thread_names names)
{
    return json_pack("{so so ss? ss? so}", "pid", wire_id(thread->pid), "tid", wire_id(thread->tid),
                     "comm", text_of(names.comm), "service", text_of(names.service), "cpu",
                     wire_id(thread->cpu));
}

static void set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void set_flow_counts(json_t *object, const struct flow_counts *counts)
{
    set_count(object, "instructions", counts->instructions);
    set_count(object, "branches", counts->branches);
    set_count(object, "exceptions", counts->exceptions);
}

static json_t *describe_threads(const struct pass_report *report)
{
    json_t *threads = json_array();
    for (guint i = 0; i < array_length(report->threads); i++) {
        const struct listed_thread *row = &g_array_index(report->threads, struct listed_thread, i);
        if (row->instructions == 0)
            continue;
        json_t *described = describe_thread(row->thread, row->names);
        set_count(described, "instructions", row->instructions);
        json_array_append_new(threads, described);
    }
    return threads;
}

static json_t *describe_streams(const struct pass_report *report, struct flow_counts *total)
{
    json_t *streams = json_array();
    for (guint i = 0; i < array_length(report->streams); i++) {
        const struct reported_stream *row =
            &g_array_index(report->streams, struct reported_stream, i);
        const struct stream *stream = row->stream;
        total->instructions += row->counts.instructions;
        total->branches += row->counts.branches;
        total->exceptions += row->counts.exceptions;

        json_t *described = json_pack("{ss si so ss ss}", "sink", stream->sink, "trace_id",
                                      stream->trace_id, "cpu", wire_id(stream->unit.cpu),
                                      "protocol", stream->unit.protocol->format_of(&stream->unit),
                                      "decoder", stream->decoder_type->name);
        set_flow_counts(described, &row->counts);
        json_array_append_new(streams, described);
    }
    return streams;
}

static json_t *describe_bytes(const struct pass_report *report)
{
    json_t *bytes = json_object();
    set_count(bytes, "received", report->bytes.received);
    set_count(bytes, "decoded", report->bytes.decoded);
    set_count(bytes, "skipped", report->bytes.skipped);
    set_count(bytes, "queued",
              report->bytes.received - report->bytes.decoded - report->bytes.skipped);
    return bytes;
}

static json_t *describe_samples(const struct sample_counts *counts)
{
    json_t *samples = json_object();
    set_count(samples, "matched", counts->matched);
    set_count(samples, "delivered", counts->delivered);
    set_count(samples, "dropped", counts->dropped);
    set_count(samples, "queued", counts->queued);
    return samples;
}

static json_t *describe_limits(const struct pass_report *report)
{
    json_t *limits = json_object();
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        if (report->limits[limit] > 0)
            set_count(limits, limit_key(limit), report->limits[limit]);
    }
    return limits;
}

static json_t *describe_gaps(const struct pass_report *report)
{
    json_t *gaps = json_object();
    for (enum gap_reason reason = 0; reason < GAP_REASON_COUNT; reason++) {
        if (report->gaps[reason] > 0)
            set_count(gaps, gap_reason_name(reason), report->gaps[reason]);
    }
    return gaps;
}

static json_t *describe_missing_images(const struct pass_report *report)
{
    json_t *images = json_array();
    for (guint i = 0; i < array_length(report->missing_files); i++) {
        const struct reported_file *file =
            &g_array_index(report->missing_files, struct reported_file, i);
        json_array_append_new(images,
                              json_pack("{ss ss? sI sI}", "path", file->dso->path.text, "build_id",
                                        file->dso->build_id, "gaps", (json_int_t)file->cost.gaps,
                                        "bytes", (json_int_t)file->cost.bytes));
    }
    return images;
}

static json_t *describe_span(bool is_known, int64_t from, int64_t to)
{
    return is_known ? json_pack("{sI sI}", "from", (json_int_t)from, "to", (json_int_t)to)
                    : json_null();
}

static void set_times(json_t *status, const struct decoded_span *span,
                      const struct wall_clock *clock, bool is_timed)
{
    int64_t from = 0;
    int64_t to = 0;
    bool is_dated = wall_clock_date(clock, span, is_timed, &from, &to);
    json_object_set_new(
        status, "decoded_span",
        describe_span(is_timed && decoded_span_is_known(span), span->first, span->last));
    json_object_set_new(status, "traced_at", describe_span(is_dated, from, to));
}

static json_t *describe_share(struct traced_time time)
{
    return time.elapsed > 0 ? json_real((double)time.traced / (double)time.elapsed) : json_null();
}

static json_t *describe_history(struct held_history held)
{
    return held.is_held ? json_pack("{so so sI}", "from", wire_id(held.from), "to",
                                    wire_id(held.to), "bytes", (json_int_t)held.bytes)
                        : json_null();
}

json_t *capture_describe_span(struct time_range range, const struct capture_state *state)
{
    return json_pack("{so so sb si}", "from", wire_id(range.from > 0 ? range.from : NO_TIME), "to",
                     wire_id(range.to < POSITION_NEVER ? range.to : NO_TIME), "cut", state->was_cut,
                     "streams_behind", (int)state->streams_behind);
}

static json_t *describe(const struct capture_setup *setup, const struct capture_state *state,
                        const struct pass_report *report, uint64_t released_images)
{
    const char *phase = report->is_finished ? "closed" : state->is_closing ? "closing" : "open";
    json_t *status =
        json_pack("{ss sI ss sb so}", "capture", setup->name, "id", (json_int_t)setup->id, "state",
                  phase, "live", setup->settings.live, "labels", json_deep_copy(setup->labels));
    set_count(status, "uid", setup->uid);
    json_object_set_new(status, "opened", json_integer(state->opened));
    if (setup->clip_of)
        json_object_set_new(status, "clip_of", json_string(setup->clip_of));
    if (setup->view_of && setup->view_of != setup->id)
        set_count(status, "view_of", setup->view_of);
    if (setup->settings.keeps_only)
        json_object_set_new(status, "keep_only", json_true());
    if (report->lacks_timestamps)
        json_object_set_new(status, "timestamps", json_false());
    if (report->has_scope)
        json_object_set_new(status, "span", capture_describe_span(report->range, state));

    struct flow_counts total = {0};
    json_t *streams = describe_streams(report, &total);
    set_flow_counts(status, &total);
    json_object_set_new(status, "bytes", describe_bytes(report));
    json_object_set_new(status, "samples", describe_samples(&report->samples));
    json_object_set_new(status, "traced_share", describe_share(state->traced_time));
    json_object_set_new(status, "limits", describe_limits(report));
    set_times(status, &report->span, &state->wall_clock, setup->store.timed);
    json_object_set_new(status, "history", describe_history(report->history));
    json_object_set_new(status, "gaps", describe_gaps(report));
    json_object_set_new(status, "streams", streams);
    json_object_set_new(status, "threads", describe_threads(report));
    json_object_set_new(status, "missing_images", describe_missing_images(report));
    set_count(status, "released_images", released_images);
    return status;
}

json_t *capture_status(struct capture *capture)
{
    g_autoptr(PassReport) report = pass_report_new(capture_pass(capture));
    struct capture_state state = capture_state(capture);
    return describe(capture_settings(capture), &state, report,
                    machine_image_pressure(capture_machine(capture)).released_images);
}

json_t *capture_status_of_nothing(const struct capture_setup *setup, struct capture_state state)
{
    return describe(setup, &state,
                    &(struct pass_report){.span = {.first = NO_TIME, .last = NO_TIME}}, 0);
}

static int32_t id_of(const json_t *row, const char *key)
{
    const json_t *id = json_object_get(row, key);
    return json_is_integer(id) ? (int32_t)json_integer_value(id) : NO_ID;
}

static bool takes_stream(const struct filter *filter, const json_t *stream)
{
    return filter_takes_cpu(filter, id_of(stream, "cpu"));
}

static bool takes_thread(const struct filter *filter, const json_t *row)
{
    struct name comm = {.text = json_string_value(json_object_get(row, "comm"))};
    return filter_takes_thread(
        filter, &(struct thread){.pid = id_of(row, "pid"), .tid = id_of(row, "tid")}, &comm);
}

static void narrow_rows(json_t *status, const char *key, const struct filter *filter,
                        bool (*takes)(const struct filter *filter, const json_t *row))
{
    const json_t *rows = json_object_get(status, key);
    json_t *taken = json_array();
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (takes(filter, json_array_get(rows, i)))
            json_array_append(taken, json_array_get(rows, i));
    }
    json_object_set_new(status, key, taken);
}

json_t *capture_status_narrow(const json_t *status, const struct filter *filter)
{
    json_t *copy = json_copy((json_t *)status);
    narrow_rows(copy, "streams", filter, takes_stream);
    narrow_rows(copy, "threads", filter, takes_thread);
    return copy;
}

size_t capture_status_rows(struct capture *capture)
{
    return pass_summarize(capture_pass(capture)).rows +
           capture_state(capture).label_bytes / LABEL_BYTES_PER_ROW;
}

json_t *capture_summary(struct capture *capture)
{
    const struct capture_setup *setup = capture_settings(capture);
    return json_pack("{ss sI sI sI}", "capture", setup->name, "id", (json_int_t)setup->id, "opened",
                     (json_int_t)capture_state(capture).opened, "instructions",
                     (json_int_t)pass_summarize(capture_pass(capture)).instructions);
}
