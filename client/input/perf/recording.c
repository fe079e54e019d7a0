#include "client/input/perf/recording.h"

#include <inttypes.h>
#include <linux/perf_event.h>

#include "client/input/perf/running_threads.h"
#include "client/input/perf/user_stack.h"

struct perf_parser {
    struct perf_running_threads *running;
    struct perf_mark last_mark;
    perf_mark_observer observer; /* or NULL */
    void *user_data;
    int64_t latest_of_last_round;
    struct perf_buffer_use buffer_use;
    uint64_t sample_count;
    uint64_t losses;       /* how many LOST records there were */
    uint64_t lost_records; /* how many records those say were lost */
    uint64_t short_records;
    uint64_t first_short_record; /* its offset */
};

struct perf_recording *perf_recording_new(struct perf_records *records,
                                          const struct input_options *options)
{
    struct perf_recording *recording = g_new0(struct perf_recording, 1);
    recording->records = records;
    recording->setup = (struct perf_setup){
        .options = options,
        .name = perf_records_name(records),
        .events = perf_events_new(),
        .features = perf_features_new(),
        .units = perf_units_new(),
    };
    recording->sideband = perf_sideband_queue_new();
    recording->aux = perf_aux_queue_new(&recording->setup, &recording->positions);
    recording->marks = g_array_new(false, false, sizeof(struct perf_mark));
    recording->parser = g_new0(struct perf_parser, 1);
    recording->parser->running = perf_running_threads_new(recording->setup.units);
    return recording;
}

void perf_recording_free(struct perf_recording *recording)
{
    if (!recording)
        return;
    perf_running_threads_free(recording->parser->running);
    g_free(recording->parser);
    g_array_unref(recording->marks);
    perf_aux_queue_free(recording->aux);
    perf_sideband_queue_free(recording->sideband);
    perf_units_free(recording->setup.units);
    perf_features_free(recording->setup.features);
    perf_events_free(recording->setup.events);
    perf_records_free(recording->records);
    g_free(recording);
}

void perf_recording_observe_marks(struct perf_recording *recording, perf_mark_observer observer,
                                  void *user_data)
{
    recording->parser->observer = observer;
    recording->parser->user_data = user_data;
}

static int64_t note_position(struct perf_recording *recording, int64_t time)
{
    int64_t position = recording->setup.events->timed ? CLAMP(time, 0, INT64_MAX - 1)
                                                      : recording->positions.record_count;
    recording->positions.earliest = recording->positions.earliest ?: position;
    recording->positions.latest = MAX(recording->positions.latest, position);
    return position;
}

static void note_tracing(struct perf_recording *recording, const struct perf_mark *when)
{
    recording->positions.latest_of_units =
        MAX(recording->positions.latest_of_units, when->position);
    struct perf_unit *unit = perf_units_find(recording->setup.units, when->cpu);
    if (unit && !unit->has_traced) {
        unit->has_traced = true;
        unit->first_round = recording->positions.round;
    }
}

/*
 * Returns whether the record shows a drain. A shared sink is not drained while another CPU uses it.
 */
static bool read_aux(struct perf_recording *recording, struct cursor *body,
                     const struct perf_mark *when)
{
    struct perf_aux_record aux = {
        .position = when->position,
        .horizon = AUXTRACE_NONE,
        .cpu = when->cpu,
        .tid = when->tid,
        .round = recording->positions.round,
        .losses = recording->parser->losses,
    };
    aux.offset = cursor_u64(body);
    aux.size = cursor_u64(body);
    aux.flags = cursor_u64(body);
    if (body->overrun)
        return false;
    struct perf_units *units = recording->setup.units;
    struct perf_parser *parser = recording->parser;
    aux.is_raw = units->format && units->format->is_raw(aux.flags);
    aux.is_of_one_thread = perf_running_threads_end_range(parser->running, when) && aux.is_raw;
    perf_aux_queue_add_record(recording->aux, aux);
    recording->setup.has_aux_records = true;
    units->has_raw_trace |= aux.is_raw;
    if (!aux.is_raw) {
        parser->buffer_use.most_bytes = MAX(parser->buffer_use.most_bytes, aux.size);
        parser->buffer_use.has_wrapped |= (aux.flags & PERF_AUX_FLAG_TRUNCATED) != 0;
    }
    note_tracing(recording, when);
    return aux.size > 0 || aux.is_raw;
}

static void read_switch(struct perf_recording *recording, struct perf_record record,
                        struct perf_mark *mark)
{
    mark->kind =
        record.misc & PERF_RECORD_MISC_SWITCH_OUT ? PERF_MARK_SWITCH_OUT : PERF_MARK_SWITCH_IN;
    if (mark->kind == PERF_MARK_SWITCH_IN && mark->cpu == AUXTRACE_NONE &&
        !recording->setup.per_thread)
        mark->cpu = perf_running_threads_find_handover(recording->parser->running,
                                                       &recording->parser->last_mark, mark);
    if (mark->kind == PERF_MARK_SWITCH_IN)
        perf_running_threads_arrive(recording->parser->running, mark);
    recording->setup.has_switches = true;
    recording->setup.follows_tasks |= record.type == PERF_RECORD_SWITCH;
    if (record.type == PERF_RECORD_SWITCH)
        return;
    recording->setup.sees_untraced_cpus |= !perf_units_find(recording->setup.units, mark->cpu);
    /* A switch from tid 0 to tid 0 shows that some tasks have no ID in perf's PID namespace. */
    cursor_skip(&record.body, sizeof(int32_t));
    int32_t other = cursor_i32(&record.body);
    recording->setup.units->has_foreign_tids |=
        mark->tid == 0 && other == 0 && !record.body.overrun;
}

/* Returns whether the record is a mark, and fills in its kind. */
static bool read_mark(struct perf_recording *recording, struct perf_record record,
                      struct perf_mark *mark)
{
    switch (record.type) {
    case PERF_RECORD_ITRACE_START:
        note_tracing(recording, mark);
        recording->setup.has_starts = true;
        mark->kind = PERF_MARK_START;
        mark->pid = cursor_i32(&record.body);
        mark->tid = cursor_i32(&record.body);
        perf_running_threads_arrive(recording->parser->running, mark);
        return !record.body.overrun;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        read_switch(recording, record, mark);
        return true;
    case PERF_RECORD_FORK:
        mark->kind = PERF_MARK_FORK;
        mark->pid = cursor_i32(&record.body);
        cursor_skip(&record.body, sizeof(int32_t)); /* the parent's */
        mark->tid = cursor_i32(&record.body);
        return mark->position > 0 && !record.body.overrun;
    case PERF_RECORD_EXIT:
        mark->kind = PERF_MARK_EXIT;
        return true;
    case PERF_RECORD_LOST:
        cursor_skip(&record.body, sizeof(uint64_t)); /* event ID */
        recording->parser->lost_records += cursor_u64(&record.body);
        recording->parser->losses++;
        mark->kind = PERF_MARK_LOSS;
        return true;
    default:
        return false;
    }
}

static void add_mark(struct perf_recording *recording, struct perf_mark mark)
{
    struct perf_parser *parser = recording->parser;
    g_array_append_val(recording->marks, mark);
    parser->last_mark = mark;
    if (parser->observer)
        parser->observer(&mark, parser->user_data);
}

static bool read_hardware_id(struct perf_units *units, int32_t cpu, struct cursor *body,
                             GError **error)
{
    uint64_t value = cursor_u64(body);
    const struct perf_unit *unit = perf_units_find(units, cpu);
    return body->overrun || !unit || units->format->read_hardware_id(units, unit, value, error);
}

static bool read_kernel_record(struct perf_recording *recording, struct perf_record *record,
                               GError **error)
{
    struct cursor *body = &record->body;
    struct perf_origin origin = perf_events_take_origin(recording->setup.events, body);
    if (body->overrun)
        return true;
    int64_t position = note_position(recording, origin.time);
    if (record->type == RECORD_AUX_OUTPUT_HW_ID)
        return read_hardware_id(recording->setup.units, origin.cpu, body, error);
    struct perf_mark mark = {position, PERF_MARK_DRAIN, origin.cpu, origin.pid, origin.tid};
    if (record->type == PERF_RECORD_AUX ? read_aux(recording, body, &mark)
                                        : read_mark(recording, *record, &mark))
        add_mark(recording, mark);
    perf_sideband_queue_convert(recording->sideband, record, position);
    return true;
}

static bool read_sample(struct perf_recording *recording, struct cursor *body, GError **error)
{
    recording->parser->sample_count++;
    const struct perf_trace_format *format = recording->setup.units->format;
    struct perf_user_stack stack;
    if (!format || !perf_user_stack_read(recording->setup.events, format->arch, body, &stack))
        return true;
    struct perf_sample sample = {.position = note_position(recording, stack.sample.position),
                                 .cpu = stack.cpu};
    if (!perf_records_keep_body(recording->records, &sample.body, error))
        return false;
    perf_sideband_queue_add_sample(recording->sideband, sample);
    return true;
}

static bool read_copy(struct perf_recording *recording, struct cursor *body, GError **error)
{
    struct perf_aux_copy copy = {.round = recording->positions.round};
    uint64_t size = cursor_u64(body);
    copy.offset = cursor_u64(body);
    cursor_skip(body, sizeof(uint64_t) + sizeof(uint32_t)); /* reference, idx */
    copy.tid = cursor_i32(body);
    copy.cpu = cursor_i32(body);
    if (body->overrun)
        return true;
    if (!perf_records_keep_payload(recording->records, size, &copy.bytes, error))
        return false;
    if (copy.bytes.size == 0 || copy.offset > UINT64_MAX - copy.bytes.size)
        return true;
    copy.position = note_position(recording, recording->positions.latest);
    copy.cpu = copy.cpu <= UINT16_MAX ? MAX(copy.cpu, AUXTRACE_NONE) : AUXTRACE_NONE;
    recording->setup.per_thread |= copy.cpu == AUXTRACE_NONE;
    recording->setup.follows_tasks |= copy.tid != AUXTRACE_NONE;
    recording->setup.has_copies = true;
    perf_aux_queue_add_copy(recording->aux, copy);
    return true;
}

static void read_time_conv(struct perf_recording *recording, struct cursor *body)
{
    struct auxtrace_clock clock = {0};
    bool has_zero = true;
    clock.shift = cursor_u64(body);
    clock.mult = cursor_u64(body);
    clock.zero = cursor_u64(body);
    if (body->left > 0) {
        clock.cycles = cursor_u64(body);
        clock.mask = cursor_u64(body);
        has_zero = cursor_u8(body);
        clock.is_short = cursor_u8(body);
    }
    recording->setup.time_conv = clock;
    recording->setup.has_time_conv =
        !body->overrun && has_zero && clock.shift < 64 && clock.mult != 0;
}

/* The attribute gives its own size, and the event's IDs fill the rest. */
static void read_attribute(struct perf_recording *recording, struct cursor *body)
{
    struct cursor fields = *body;
    cursor_skip(&fields, offsetof(struct perf_event_attr, size));
    uint32_t size = cursor_u32(&fields);
    struct cursor attribute = cursor_take(body, MAX(size, PERF_ATTR_SIZE_VER0));
    if (!body->overrun)
        perf_events_add(recording->setup.events, attribute, *body);
}

/* Reads the records in which perf describes the recording. They can only fail by being short. */
static void read_description(struct perf_recording *recording, struct perf_record *record)
{
    struct cursor *body = &record->body;
    if (record->type == RECORD_HEADER_ATTR) {
        read_attribute(recording, body);
    } else if (record->type == RECORD_HEADER_BUILD_ID) {
        perf_features_add_build_id(recording->setup.features, record->misc, body);
    } else if (record->type == RECORD_HEADER_FEATURE) {
        uint64_t feature = cursor_u64(body);
        body->overrun |= !perf_features_read(recording->setup.features, feature, *body);
    } else if (record->type == RECORD_ID_INDEX) {
        perf_events_add_index(recording->setup.events, body);
        recording->setup.follows_tasks |= recording->setup.events->follows_tasks;
    } else if (record->type == RECORD_TIME_CONV) {
        read_time_conv(recording, body);
    }
}

static bool locate_error(const struct perf_recording *recording, const struct perf_record *record,
                         GError **error)
{
    g_prefix_error(error, "%s: at offset %" PRIu64 ": ", recording->setup.name, record->offset);
    return false;
}

static bool read_record(struct perf_recording *recording, struct perf_record *record,
                        GError **error)
{
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_LOST:
    case PERF_RECORD_COMM:
    case PERF_RECORD_EXIT:
    case PERF_RECORD_FORK:
    case PERF_RECORD_MMAP2:
    case PERF_RECORD_AUX:
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
    case PERF_RECORD_KSYMBOL:
    case PERF_RECORD_TEXT_POKE:
    case RECORD_AUX_OUTPUT_HW_ID:
        return read_kernel_record(recording, record, error) ||
               locate_error(recording, record, error);
    case PERF_RECORD_SAMPLE:
        return read_sample(recording, &record->body, error);
    case RECORD_FINISHED_ROUND:
        if (!perf_setup_holds_records_back(&recording->setup))
            perf_recording_end_round(recording);
        return true;
    case RECORD_AUXTRACE_INFO:
        return recording->setup.units->format ||
               perf_units_read(recording->setup.units, &record->body, error) ||
               locate_error(recording, record, error);
    case RECORD_AUXTRACE:
        return read_copy(recording, &record->body, error);
    default:
        read_description(recording, record);
        return true;
    }
}

bool perf_recording_add(struct perf_recording *recording, struct perf_record *record,
                        GError **error)
{
    recording->positions.record_count++;
    if (!read_record(recording, record, error))
        return false;
    if (record->body.overrun && recording->parser->short_records++ == 0)
        recording->parser->first_short_record = record->offset;
    return true;
}

void perf_recording_end_round(struct perf_recording *recording)
{
    struct perf_positions *positions = &recording->positions;
    struct perf_parser *parser = recording->parser;
    perf_aux_queue_set_horizons(recording->aux, positions->round++);
    /*
     * A timed record can be one round late. Without times, positions are record numbers and are in
     * order.
     */
    int64_t complete =
        recording->setup.events->timed ? parser->latest_of_last_round : positions->latest;
    positions->complete = MAX(positions->complete, complete);
    parser->latest_of_last_round = positions->latest;
}

void perf_recording_note_complete(struct perf_recording *recording, int64_t position)
{
    struct perf_positions *positions = &recording->positions;
    positions->complete = MAX(positions->complete, MIN(position, positions->latest));
    perf_aux_queue_note_complete(recording->aux);
}

void perf_recording_finish(struct perf_recording *recording)
{
    perf_aux_queue_set_horizons(recording->aux, G_MAXUINT);
    perf_aux_queue_describe_copies(recording->aux, G_MAXUINT);
    recording->positions.complete = recording->positions.latest;

    const struct perf_setup *setup = &recording->setup;
    const struct perf_parser *parser = recording->parser;
    if (parser->short_records > 0)
        input_warn(setup->options,
                   "%s: skipped records that are too short for their type: %" PRIu64
                   ", the first at offset %" PRIu64,
                   setup->name, parser->short_records, parser->first_short_record);
    if (parser->lost_records > 0)
        input_warn(setup->options,
                   "%s: the kernel dropped %" PRIu64 " records, so code or threads may be unknown",
                   setup->name, parser->lost_records);
    if (!setup->has_copies)
        input_warn(setup->options, "%s: %s was set up, but the recording holds no trace",
                   setup->name, setup->units->format->name);
}

bool perf_recording_check_units(const struct perf_recording *recording, GError **error)
{
    const struct perf_setup *setup = &recording->setup;
    if (setup->units->format)
        return true;
    guint event_count = setup->events->list->len;
    g_autofree char *counted =
        g_strdup_printf("%u event%s", event_count, event_count == 1 ? "" : "s");
    const char *names = setup->features->event_names;
    g_autofree char *content = g_strdup_printf("%" PRIu64 " samples of %s",
                                               recording->parser->sample_count, names ?: counted);
    g_autofree char *cause = perf_trace_format_explain_absence(content, names);
    return file_refuse(setup->name, error, "%s", cause);
}

bool perf_recording_has_samples(const struct perf_recording *recording)
{
    return recording->parser->sample_count > 0;
}

bool perf_recording_has_losses(const struct perf_recording *recording)
{
    return recording->parser->losses > 0;
}

struct perf_buffer_use perf_recording_take_buffer_use(struct perf_recording *recording)
{
    struct perf_buffer_use use = recording->parser->buffer_use;
    recording->parser->buffer_use = (struct perf_buffer_use){0};
    return use;
}
