#include "client/input/perf/sender.h"

#include <inttypes.h>

#include "client/input/code/jit.h"
#include "client/input/code/services.h"
#include "client/input/kernel/kernel.h"
#include "client/input/perf/user_stack.h"
#include "proto/time_units.h"

struct perf_sender {
    struct feed *feed;
    struct perf_recording *recording;
    struct traced_machine machine;
    struct images *images;
    struct kernel *kernel;
    struct jit *jit;
    struct services *services;
    bool has_sent_wall_clock;
    bool is_sorted;
    guint sent_sideband;
    guint sent_samples;
    uint64_t skipped_bytes;
};

struct perf_sender *perf_sender_new(struct feed *feed, struct perf_recording *recording,
                                    const char *directory)
{
    struct perf_sender *sender = g_new0(struct perf_sender, 1);
    sender->feed = feed;
    sender->recording = recording;
    sender->machine = (struct traced_machine){
        .directory = directory,
        .is_live = directory == NULL,
        .kernel_release = recording->features->kernel_release,
        .host = &recording->features->host,
        .latest_position = &recording->latest,
        .shared_paths = recording->features->shared_paths,
        .kernel_is_at_el2 = perf_units_show_kernel_at_el2(recording->units),
        .timed = recording->events->timed,
        .has_own_clock = recording->events->has_own_clock,
        .counter_clock = recording->has_time_conv ? &recording->clock : NULL,
    };
    sender->images = images_new(feed, &sender->machine);
    sender->kernel = kernel_new(feed, sender->images, &sender->machine);
    sender->jit = jit_new(feed, &sender->machine);
    sender->services = services_new(feed, &sender->machine);
    return sender;
}

void perf_sender_free(struct perf_sender *sender)
{
    if (!sender)
        return;
    services_free(sender->services);
    jit_free(sender->jit);
    kernel_free(sender->kernel);
    images_free(sender->images);
    g_free(sender);
}

bool perf_sender_send_units(struct perf_sender *sender, const GArray *units, GError **error)
{
    return feed_units(sender->feed, (const void *)units->data, units->len, error);
}

static void complete_mmap(const struct perf_features *features, struct auxtrace_mmap *mmap)
{
    /* A 32-bit task has a vdso of the same name as the one that perf kept, but with other code. */
    if (features->is_64_bit && mmap->address <= UINT32_MAX && g_str_equal(mmap->path, "[vdso]"))
        mmap->path = "[vdso32]";
    if (!mmap->build_id)
        mmap->build_id = g_hash_table_lookup(features->build_ids, mmap->path);
}

static bool send_mmap(struct perf_sender *sender, const struct perf_sideband *sideband,
                      GError **error)
{
    const struct perf_features *features = sender->recording->features;
    struct auxtrace_sideband record = sideband->record;
    if (sideband->kind == PERF_SIDEBAND_KERNEL_SYMBOL)
        return kernel_add_symbol(sender->kernel, record,
                                 g_hash_table_lookup(features->bpf_code, &record.mmap.address),
                                 error);
    complete_mmap(features, &record.mmap);
    if (g_str_equal(record.mmap.path, KERNEL_PATH))
        perf_features_set_kernel_build_id(sender->recording->features, record.mmap.build_id);
    if (sideband->kind == PERF_SIDEBAND_GUEST_KERNEL)
        return kernel_map_guest(sender->kernel, record, error);
    if (record.pid == AUXTRACE_NONE)
        return kernel_map(sender->kernel, record, error);
    if (jit_recognises(&record.mmap))
        return jit_map(sender->jit, record, error);
    enum image_kind kind = g_str_has_prefix(record.mmap.path, "[vdso") ? IMAGE_VDSO : IMAGE_PROGRAM;
    return images_map(sender->images, kind, record, sideband->inode, error);
}

static bool send_record(struct perf_sender *sender, const struct perf_sideband *sideband,
                        GError **error)
{
    const struct auxtrace_sideband *record = &sideband->record;
    if (record->type == AUXTRACE_MMAP)
        return send_mmap(sender, sideband, error);
    if (record->type == AUXTRACE_POKE)
        return images_collect(sender->images, error) &&
               kernel_poke(sender->kernel, *record, sideband->kind == PERF_SIDEBAND_NEW_CODE,
                           error);
    bool ends_program = record->type == AUXTRACE_EXIT
                            ? record->pid == record->tid
                            : record->type == AUXTRACE_COMM && record->comm.exec;
    return (!ends_program || jit_end_program(sender->jit, record->pid, error)) &&
           feed_sideband(sender->feed, record, error) &&
           (record->type != AUXTRACE_COMM || services_note_name(sender->services, record, error));
}

static bool send_sample(struct perf_sender *sender, const struct perf_sample *sample,
                        GError **error)
{
    uint8_t buffer[UINT16_MAX];
    struct cursor body = file_read_part(sample->body, buffer);
    struct perf_user_stack stack;
    if (!perf_user_stack_read(sender->recording->events, &body, &stack))
        return true;
    stack.sample.position = sample->position;
    return feed_check(sender->feed, auxtrace_add_stack_sample(sender->feed->agent, &stack.sample),
                      error);
}

static int compare_sideband(const void *a, const void *b)
{
    return perf_compare_positions(&((const struct perf_sideband *)a)->record.position,
                                  &((const struct perf_sideband *)b)->record.position);
}

static void sort(struct perf_sender *sender)
{
    GArray *sideband = sender->recording->sideband;
    g_array_sort(sideband, compare_sideband);
    g_array_sort(sender->recording->samples, perf_compare_positions);
    sender->is_sorted = true;
    for (guint i = 0; i < sideband->len; i++) {
        if (g_array_index(sideband, struct perf_sideband, i).kind == PERF_SIDEBAND_GUEST_KERNEL)
            kernel_expect_guest(sender->kernel);
    }
}

static void empty(struct perf_sender *sender)
{
    g_array_set_size(sender->recording->sideband, 0);
    g_array_set_size(sender->recording->samples, 0);
    g_string_chunk_clear(sender->recording->strings);
    sender->sent_sideband = sender->sent_samples = 0;
    sender->is_sorted = false;
}

bool perf_sender_send_sideband(struct perf_sender *sender, int64_t until, GError **error)
{
    if (!sender->is_sorted)
        sort(sender);
    const GArray *records = sender->recording->sideband;
    for (; sender->sent_sideband < records->len; sender->sent_sideband++) {
        const struct perf_sideband *next =
            &g_array_index(records, struct perf_sideband, sender->sent_sideband);
        if (next->record.position > until)
            break;
        if (!send_record(sender, next, error))
            return false;
    }
    if (!images_collect(sender->images, error))
        return false;
    const GArray *samples = sender->recording->samples;
    for (; sender->sent_samples < samples->len; sender->sent_samples++) {
        const struct perf_sample *next =
            &g_array_index(samples, struct perf_sample, sender->sent_samples);
        if (next->position > until)
            break;
        if (!send_sample(sender, next, error))
            return false;
    }
    if (until == INT64_MAX)
        empty(sender);
    int64_t latest = MIN(until, sender->recording->latest);
    return kernel_poll(sender->kernel, latest, error) && jit_poll(sender->jit, latest, error);
}

/* Without perf's own note, a file was last written as its recording ended. A pipe is live. */
static bool send_wall_clock(struct perf_sender *sender, GError **error)
{
    const struct perf_features *features = sender->recording->features;
    int64_t position = features->wall_clock_position;
    int64_t time = features->wall_clock_time;
    if (time == 0) {
        position = sender->recording->latest;
        time = MIN(features->host.file_time, INT64_MAX / NANOSECONDS_PER_SECOND) *
               NANOSECONDS_PER_SECOND;
    }
    sender->has_sent_wall_clock = true;
    return time == 0 ||
           feed_check(sender->feed, auxtrace_set_wall_clock(sender->feed->agent, position, time),
                      error);
}

bool perf_sender_send_range(struct perf_sender *sender, const struct perf_aux_ranges *ranges,
                            guint index, struct auxtrace_watermarks watermarks, GError **error)
{
    if (!sender->has_sent_wall_clock && !send_wall_clock(sender, error))
        return false;
    const struct perf_aux_range *range = &g_array_index(ranges->list, struct perf_aux_range, index);
    const struct auxtrace_bytes *spans = perf_aux_ranges_spans(ranges, range);
    struct auxtrace_aux aux = range->aux;
    aux.watermarks = watermarks;
    const struct perf_unit *owner = perf_units_find(sender->recording->units, aux.cpu);
    bool has_owner = aux.cpu == AUXTRACE_NONE || (owner && owner->unit.trace_id != 0);
    if (has_owner || !aux.raw)
        return feed_trace(sender->feed, &aux, spans, range->span_count, error);
    for (guint i = 0; i < range->span_count; i++)
        sender->skipped_bytes += spans[i].size;
    return true;
}

void perf_sender_finish(const struct perf_sender *sender)
{
    const char *path = perf_records_name(sender->recording->records);
    if (sender->skipped_bytes > 0)
        input_warn(sender->feed->options,
                   "%s: skipped %" PRIu64
                   " bytes of trace from CPUs that its metadata does not describe",
                   path, sender->skipped_bytes);
    const GPtrArray *units = sender->recording->units->list;
    for (guint i = 0; i < units->len; i++) {
        const struct perf_unit *unit = units->pdata[i];
        if (unit->has_traced && unit->unit.trace_id == 0)
            input_warn(sender->feed->options,
                       "%s: the trace ID of CPU %d is not known, so its trace is skipped", path,
                       unit->unit.cpu);
    }
}
