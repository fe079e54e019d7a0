#include "client/input/perf/recording.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <string.h>

#include "client/input/perf/running_threads.h"
#include "client/input/perf/user_stack.h"

enum {
    STRING_BLOCK_BYTES = 4096
};

struct perf_recording *perf_recording_new(struct perf_records *records,
                                          const struct input_options *options)
{
    struct perf_recording *recording = g_new0(struct perf_recording, 1);
    recording->options = options;
    recording->records = records;
    recording->events = perf_events_new();
    recording->features = perf_features_new();
    recording->units = perf_units_new();
    recording->sideband = g_array_new(false, false, sizeof(struct perf_sideband));
    recording->samples = g_array_new(false, false, sizeof(struct perf_sample));
    recording->aux = g_array_new(false, false, sizeof(struct perf_aux_record));
    recording->copies = g_array_new(false, false, sizeof(struct perf_aux_copy));
    recording->marks = g_array_new(false, false, sizeof(struct perf_mark));
    recording->strings = g_string_chunk_new(STRING_BLOCK_BYTES);
    return recording;
}

void perf_recording_free(struct perf_recording *recording)
{
    if (!recording)
        return;
    perf_records_free(recording->records);
    perf_events_free(recording->events);
    perf_features_free(recording->features);
    perf_units_free(recording->units);
    g_array_unref(recording->sideband);
    g_array_unref(recording->samples);
    g_array_unref(recording->aux);
    g_array_unref(recording->copies);
    g_array_unref(recording->marks);
    g_clear_pointer(&recording->living_threads, g_hash_table_unref);
    g_string_chunk_free(recording->strings);
    g_free(recording);
}

static int64_t note_position(struct perf_recording *recording, int64_t time)
{
    int64_t position =
        recording->events->timed ? CLAMP(time, 0, INT64_MAX - 1) : recording->record_count;
    recording->earliest = recording->earliest ?: position;
    recording->latest = MAX(recording->latest, position);
    return position;
}

static void note_tracing(struct perf_recording *recording, const struct perf_mark *when)
{
    recording->latest_of_units = MAX(recording->latest_of_units, when->position);
    struct perf_unit *unit = perf_units_find(recording->units, when->cpu);
    if (unit && !unit->has_traced) {
        unit->has_traced = true;
        unit->first_round = recording->round;
    }
}

/* Returns whether the sink was emptied. A shared one is not, while another CPU uses it. */
static bool read_aux(struct perf_recording *recording, struct cursor *body,
                     const struct perf_mark *when)
{
    struct perf_aux_record aux = {
        .position = when->position,
        .horizon = AUXTRACE_NONE,
        .cpu = when->cpu,
        .tid = when->tid,
        .round = recording->round,
        .losses = recording->losses,
    };
    aux.offset = cursor_u64(body);
    aux.size = cursor_u64(body);
    aux.flags = cursor_u64(body);
    if (body->overrun)
        return false;
    bool is_raw = aux.flags & PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW;
    aux.is_of_one_thread = perf_running_threads_end_range(recording->units, when) && is_raw;
    g_array_append_val(recording->aux, aux);
    recording->has_aux_records = true;
    recording->units->has_raw_trace |= is_raw;
    if (!is_raw) {
        recording->fullest_drain = MAX(recording->fullest_drain, aux.size);
        recording->has_wrapped |= (aux.flags & PERF_AUX_FLAG_TRUNCATED) != 0;
    }
    note_tracing(recording, when);
    return aux.size > 0 || is_raw;
}

static void read_switch(struct perf_recording *recording, struct perf_record record,
                        struct perf_mark *mark)
{
    mark->kind =
        record.misc & PERF_RECORD_MISC_SWITCH_OUT ? PERF_MARK_SWITCH_OUT : PERF_MARK_SWITCH_IN;
    if (mark->kind == PERF_MARK_SWITCH_IN && mark->cpu == AUXTRACE_NONE && !recording->per_thread)
        mark->cpu =
            perf_running_threads_find_handover(recording->units, &recording->last_mark, mark);
    if (mark->kind == PERF_MARK_SWITCH_IN)
        perf_running_threads_arrive(recording->units, mark);
    recording->has_switches = true;
    recording->follows_tasks |= record.type == PERF_RECORD_SWITCH;
    if (record.type == PERF_RECORD_SWITCH)
        return;
    recording->sees_untraced_cpus |= !perf_units_find(recording->units, mark->cpu);
    /* Only the idle task has ID 0, unless perf's namespace has no IDs for other tasks. */
    cursor_skip(&record.body, sizeof(int32_t));
    int32_t other = cursor_i32(&record.body);
    recording->units->has_foreign_tids |= mark->tid == 0 && other == 0 && !record.body.overrun;
}

/* Returns whether the record is a mark, and fills in its kind. */
static bool read_mark(struct perf_recording *recording, struct perf_record record,
                      struct perf_mark *mark)
{
    switch (record.type) {
    case PERF_RECORD_ITRACE_START:
        note_tracing(recording, mark);
        recording->has_starts = true;
        mark->kind = PERF_MARK_START;
        mark->pid = cursor_i32(&record.body);
        mark->tid = cursor_i32(&record.body);
        perf_running_threads_arrive(recording->units, mark);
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
        recording->lost_records += cursor_u64(&record.body);
        recording->losses++;
        mark->kind = PERF_MARK_LOSS;
        return true;
    default:
        return false;
    }
}

static void note_living(GHashTable *living, const struct perf_mark *mark)
{
    if (mark->kind == PERF_MARK_EXIT)
        g_hash_table_remove(living, GINT_TO_POINTER(mark->tid));
    else if (mark->kind != PERF_MARK_SWITCH_OUT && mark->pid > 0 && mark->tid > 0)
        g_hash_table_insert(living, GINT_TO_POINTER(mark->tid), GINT_TO_POINTER(mark->pid));
}

static bool read_kernel_record(struct perf_recording *recording, struct perf_record *record,
                               GError **error)
{
    struct cursor *body = &record->body;
    struct perf_origin origin = perf_events_take_origin(recording->events, body);
    if (body->overrun)
        return true;
    int64_t position = note_position(recording, origin.time);
    if (record->type == RECORD_AUX_OUTPUT_HW_ID) {
        uint64_t value = cursor_u64(body);
        return body->overrun ||
               perf_units_set_hardware_id(recording->units, origin.cpu, value, error);
    }
    struct perf_mark mark = {position, PERF_MARK_DRAIN, origin.cpu, origin.pid, origin.tid};
    if (record->type == PERF_RECORD_AUX ? read_aux(recording, body, &mark)
                                        : read_mark(recording, *record, &mark)) {
        g_array_append_val(recording->marks, mark);
        recording->last_mark = mark;
        if (recording->living_threads)
            note_living(recording->living_threads, &mark);
    }
    struct perf_sideband sideband;
    if (perf_sideband_convert(record, position, recording->strings, &sideband))
        g_array_append_val(recording->sideband, sideband);
    return true;
}

static bool read_sample(struct perf_recording *recording, struct cursor *body, GError **error)
{
    recording->sample_count++;
    struct perf_user_stack stack;
    if (recording->units->list->len == 0 || !perf_user_stack_read(recording->events, body, &stack))
        return true;
    struct perf_sample sample = {.position = note_position(recording, stack.sample.position),
                                 .cpu = stack.cpu};
    if (!perf_records_keep_body(recording->records, &sample.body, error))
        return false;
    g_array_append_val(recording->samples, sample);
    return true;
}

static bool read_copy(struct perf_recording *recording, struct cursor *body, GError **error)
{
    struct perf_aux_copy copy = {.round = recording->round};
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
    copy.position = note_position(recording, recording->latest);
    copy.cpu = copy.cpu <= UINT16_MAX ? MAX(copy.cpu, AUXTRACE_NONE) : AUXTRACE_NONE;
    recording->per_thread |= copy.cpu == AUXTRACE_NONE;
    recording->follows_tasks |= copy.tid != AUXTRACE_NONE;
    recording->has_copies = true;
    g_array_append_val(recording->copies, copy);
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
    recording->clock = clock;
    recording->has_time_conv = !body->overrun && has_zero && clock.shift < 64 && clock.mult != 0;
}

/* The attribute gives its own size, and the event's IDs fill the rest. */
static void read_attribute(struct perf_recording *recording, struct cursor *body)
{
    struct cursor fields = *body;
    cursor_skip(&fields, offsetof(struct perf_event_attr, size));
    uint32_t size = cursor_u32(&fields);
    struct cursor attribute = cursor_take(body, MAX(size, PERF_ATTR_SIZE_VER0));
    if (!body->overrun)
        perf_events_add(recording->events, attribute, *body);
}

/* Reads those of perf's own records that can fail only by being too short. */
static void read_description(struct perf_recording *recording, struct perf_record *record)
{
    struct cursor *body = &record->body;
    if (record->type == RECORD_HEADER_ATTR) {
        read_attribute(recording, body);
    } else if (record->type == RECORD_HEADER_BUILD_ID) {
        perf_features_add_build_id(recording->features, record->misc, body);
    } else if (record->type == RECORD_HEADER_FEATURE) {
        uint64_t feature = cursor_u64(body);
        body->overrun |= !perf_features_read(recording->features, feature, *body);
    } else if (record->type == RECORD_ID_INDEX) {
        perf_events_add_index(recording->events, body);
        recording->follows_tasks |= recording->events->follows_tasks;
    } else if (record->type == RECORD_TIME_CONV) {
        read_time_conv(recording, body);
    }
}

static bool locate_error(const struct perf_recording *recording, const struct perf_record *record,
                         GError **error)
{
    g_prefix_error(error, "%s: at offset %" PRIu64 ": ", perf_records_name(recording->records),
                   record->offset);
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
        if (!perf_recording_is_held_back(recording))
            perf_recording_end_round(recording);
        return true;
    case RECORD_AUXTRACE_INFO:
        return recording->units->list->len > 0 ||
               perf_units_read(recording->units, &record->body, error) ||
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
    recording->record_count++;
    if (!read_record(recording, record, error))
        return false;
    if (record->body.overrun && recording->short_records++ == 0)
        recording->first_short_record = record->offset;
    return true;
}

static void set_horizons(struct perf_recording *recording, guint before_round)
{
    for (guint i = recording->aux->len; i-- > 0;) {
        struct perf_aux_record *aux = &g_array_index(recording->aux, struct perf_aux_record, i);
        if (aux->horizon != AUXTRACE_NONE)
            break;
        if (aux->round < before_round)
            aux->horizon = recording->latest;
    }
}

void perf_recording_end_round(struct perf_recording *recording)
{
    set_horizons(recording, recording->round++);
    recording->complete =
        MAX(recording->complete,
            recording->events->timed ? recording->latest_of_last_round : recording->latest);
    recording->latest_of_last_round = recording->latest;
}

void perf_recording_note_complete(struct perf_recording *recording, int64_t position)
{
    recording->complete = MAX(recording->complete, MIN(position, recording->latest));
    for (guint i = 0; i < recording->aux->len; i++) {
        struct perf_aux_record *aux = &g_array_index(recording->aux, struct perf_aux_record, i);
        if (aux->position <= recording->complete)
            aux->horizon = recording->complete;
    }
}

bool perf_recording_is_held_back(const struct perf_recording *recording)
{
    return recording->has_copies && !recording->has_starts && !recording->has_aux_records;
}

void perf_recording_describe_copies(struct perf_recording *recording, guint round)
{
    for (guint i = 0; !recording->has_aux_records && i < recording->copies->len; i++) {
        struct perf_aux_copy *copy = &g_array_index(recording->copies, struct perf_aux_copy, i);
        if (copy->is_described || copy->round >= round)
            continue;
        copy->is_described = true;
        struct perf_aux_record aux = {
            .position = copy->position,
            .horizon = recording->latest,
            .offset = copy->offset,
            .size = copy->bytes.size,
            .cpu = copy->cpu,
            .tid = copy->tid,
            .round = copy->round,
        };
        g_array_append_val(recording->aux, aux);
    }
}

bool perf_recording_check_units(const struct perf_recording *recording, GError **error)
{
    if (recording->units->list->len > 0)
        return true;
    guint event_count = recording->events->list->len;
    g_autofree char *counted =
        g_strdup_printf("%u event%s", event_count, event_count == 1 ? "" : "s");
    const char *names = recording->features->event_names;
    const char *advice = names && strstr(names, "cs_etm")
                             ? "perf inject may have taken it out, so give the original"
                             : "record with perf record -e cs_etm//";
    return file_refuse(perf_records_name(recording->records), error,
                       "holds no CoreSight trace, but %" PRIu64 " samples of %s: %s",
                       recording->sample_count, names ? names : counted, advice);
}

void perf_recording_finish(struct perf_recording *recording)
{
    set_horizons(recording, G_MAXUINT);
    perf_recording_describe_copies(recording, G_MAXUINT);
    recording->complete = recording->latest;

    const char *path = perf_records_name(recording->records);
    if (recording->short_records > 0)
        input_warn(recording->options,
                   "%s: skipped records that are too short for their type: %" PRIu64
                   ", the first at offset %" PRIu64,
                   path, recording->short_records, recording->first_short_record);
    if (recording->lost_records > 0)
        input_warn(recording->options,
                   "%s: the kernel dropped %" PRIu64 " records, so code or threads may be unknown",
                   path, recording->lost_records);
    if (!recording->has_copies)
        input_warn(recording->options, "%s: CoreSight was set up, but the recording holds no trace",
                   path);
}

const struct auxtrace_clock *perf_recording_clock(const struct perf_recording *recording)
{
    static const struct auxtrace_clock identity = {.mult = 1};
    if (!recording->events->timed || recording->options->ignore_timestamps)
        return NULL;
    if (recording->options->trust_timestamps)
        return recording->has_time_conv ? &recording->clock : &identity;
    /* TIME_CONV leads to perf's own clock, whichever the records are on. */
    bool converts = recording->has_time_conv && recording->units->counts_kernel_time &&
                    !recording->events->has_own_clock;
    return converts ? &recording->clock : NULL;
}

bool perf_recording_has_timestamps(const struct perf_recording *recording)
{
    return !recording->options->ignore_timestamps && perf_units_have_timestamps(recording->units);
}

int32_t perf_recording_ring(const struct perf_recording *recording, int32_t cpu, int32_t tid)
{
    return recording->per_thread ? tid : cpu;
}

int perf_compare_positions(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left > right) - (left < right);
}
