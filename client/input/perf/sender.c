#include "client/input/perf/sender.h"

#include <inttypes.h>

#include "client/input/code/jit.h"
#include "client/input/code/services.h"
#include "client/input/kernel/kernel.h"
#include "client/input/perf/user_stack.h"
#include "proto/time_units.h"

struct perf_sender {
    struct feed *feed;
    const struct perf_setup *setup;
    const struct perf_positions *positions;
    struct perf_sideband_queue *sideband;
    struct traced_machine machine;
    struct images *images;
    struct kernel *kernel;
    struct jit *jit;
    struct services *services;
    bool has_sent_wall_clock;
    uint64_t skipped_bytes;
};

struct perf_sender *perf_sender_new(struct feed *feed, const struct perf_setup *setup,
                                    const struct perf_positions *positions,
                                    struct perf_sideband_queue *sideband, const char *directory)
{
    struct perf_sender *sender = g_new0(struct perf_sender, 1);
    sender->feed = feed;
    sender->setup = setup;
    sender->positions = positions;
    sender->sideband = sideband;
    sender->machine = (struct traced_machine){
        .arch = setup->units->format->arch,
        .directory = directory,
        .is_live = directory == NULL,
        .kernel_release = setup->features->kernel_release,
        .host = &setup->features->host,
        .latest_position = &positions->latest,
        .shared_paths = setup->features->shared_paths,
        .kernel_is_hypervisor = setup->units->kernel_is_hypervisor,
        .timed = setup->events->timed,
        .has_own_clock = setup->events->has_own_clock,
        .counter_clock = setup->has_time_conv ? &setup->time_conv : NULL,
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

static void complete_mmap(const struct perf_sender *sender, struct auxtrace_mmap *mmap)
{
    const struct perf_features *features = sender->setup->features;
    bool is_64_bit =
        g_strcmp0(features->host.architecture, sender->machine.arch->uname_64_bit) == 0;
    /* A 32-bit task's vdso has the same name as the 64-bit one that perf saved, but other code. */
    if (is_64_bit && mmap->address <= UINT32_MAX && g_str_equal(mmap->path, "[vdso]"))
        mmap->path = "[vdso32]";
    if (!mmap->build_id)
        mmap->build_id = g_hash_table_lookup(features->build_ids, mmap->path);
}

static bool send_mmap(struct perf_sender *sender, const struct perf_sideband *sideband,
                      GError **error)
{
    const struct perf_features *features = sender->setup->features;
    struct auxtrace_sideband record = sideband->record;
    if (sideband->kind == PERF_SIDEBAND_KERNEL_SYMBOL)
        return kernel_add_symbol(sender->kernel, record,
                                 g_hash_table_lookup(features->bpf_code, &record.mmap.address),
                                 error);
    complete_mmap(sender, &record.mmap);
    if (g_str_equal(record.mmap.path, KERNEL_PATH))
        perf_features_set_kernel_build_id(sender->setup->features, record.mmap.build_id);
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
    if (!perf_user_stack_read(sender->setup->events, sender->machine.arch, &body, &stack))
        return true;
    stack.sample.position = sample->position;
    return feed_check(sender->feed, auxtrace_add_stack_sample(sender->feed->agent, &stack.sample),
                      error);
}

bool perf_sender_send_sideband(struct perf_sender *sender, int64_t until, GError **error)
{
    struct perf_sideband_queue *queue = sender->sideband;
    images_begin_round(sender->images);
    if (perf_sideband_queue_has_guest(queue))
        kernel_expect_guest(sender->kernel);
    for (const struct perf_sideband *next = NULL;
         (next = perf_sideband_queue_take(queue, until));) {
        if (!send_record(sender, next, error))
            return false;
    }
    if (!images_collect(sender->images, error))
        return false;
    for (const struct perf_sample *next = NULL;
         (next = perf_sideband_queue_take_sample(queue, until));) {
        if (!send_sample(sender, next, error))
            return false;
    }
    if (until == INT64_MAX)
        perf_sideband_queue_empty(queue);
    int64_t latest = MIN(until, sender->positions->latest);
    return kernel_poll(sender->kernel, latest, error) && jit_poll(sender->jit, latest, error);
}

/*
 * If perf did not note the time of day, a file's last record is dated by when the file was written.
 * A pipe then needs no date, as it is live.
 */
static bool send_wall_clock(struct perf_sender *sender, GError **error)
{
    const struct perf_features *features = sender->setup->features;
    int64_t position = features->wall_clock_position;
    int64_t time = features->wall_clock_time;
    if (time == 0) {
        position = sender->positions->latest;
        time = MIN(features->host.file_time, INT64_MAX / NANOSECONDS_PER_SECOND) *
               NANOSECONDS_PER_SECOND;
    }
    sender->has_sent_wall_clock = true;
    return time == 0 ||
           feed_check(sender->feed, auxtrace_set_wall_clock(sender->feed->agent, position, time),
                      error);
}

static bool has_usable_unit(const struct perf_units *units, int32_t cpu)
{
    const struct perf_unit *unit = perf_units_find(units, cpu);
    g_autofree char *fault = unit ? units->format->find_fault(units, unit) : NULL;
    return unit && !fault;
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
    if (!aux.raw || aux.cpu == AUXTRACE_NONE || has_usable_unit(sender->setup->units, aux.cpu))
        return feed_trace(sender->feed, &aux, spans, range->span_count, error);
    for (guint i = 0; i < range->span_count; i++)
        sender->skipped_bytes += spans[i].size;
    return true;
}

void perf_sender_finish(const struct perf_sender *sender)
{
    const char *path = sender->setup->name;
    if (sender->skipped_bytes > 0)
        input_warn(sender->feed->options,
                   "%s: skipped %" PRIu64
                   " bytes of trace from CPUs that its metadata does not describe",
                   path, sender->skipped_bytes);
    const struct perf_units *units = sender->setup->units;
    for (guint i = 0; i < units->list->len; i++) {
        const struct perf_unit *unit = units->list->pdata[i];
        g_autofree char *fault = unit->has_traced ? units->format->find_fault(units, unit) : NULL;
        if (fault)
            input_warn(sender->feed->options, "%s: %s, so its trace is skipped", path, fault);
    }
}
