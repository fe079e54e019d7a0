/* A capture's life, and the calls that only change its state. */
#include "daemon/base/fault.h"
#include "daemon/base/lock.h"
#include "daemon/capture/exits.h"
#include "daemon/capture/internal.h"
#include "daemon/capture/scheduler.h"
#include "daemon/capture/stack_samples.h"
#include "daemon/capture/waiting.h"
#include "proto/time_units.h"

#include <string.h>

static void free_stream(void *stream)
{
    stream_free(stream);
}

static void release_subscriber(void *subscriber)
{
    subscriber_release(subscriber);
}

struct capture *capture_new(const struct capture_setup *setup)
{
    struct capture *capture = g_new0(struct capture, 1);
    capture->references = 1;
    capture->strings = g_string_chunk_new(64);
    capture->name = name_make(capture->strings, setup->name);
    capture->setup = *setup;
    capture->setup.name = capture->name.text;
    capture->setup.labels = json_deep_copy(setup->labels);
    capture->label_bytes = json_dumpb(setup->labels, NULL, 0, JSON_COMPACT);
    if (setup->clock) {
        capture->clock = *setup->clock;
        capture->setup.clock = &capture->clock;
    }
    capture->machine = machine_new(setup->budget);
    capture->sample_account = sample_account_new();
    pthread_mutex_init(&capture->lock, NULL);
    capture->streams = g_ptr_array_new_with_free_func(free_stream);
    capture->queues = g_ptr_array_new();
    capture->waiting_children = g_ptr_array_new();
    capture->merged_queues = g_ptr_array_new();
    capture->merged_by_names = exits_new_merged_set();
    capture->missing = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    capture->opened = unix_nanoseconds_now();
    capture->limits = (struct limits){.capture_id = setup->id, .capture = capture->name.text};
    capture->times = times_make(setup->timed, setup->live);
    capture->subscribers = g_ptr_array_new_with_free_func(release_subscriber);
    capture->sideband_watermark = capture->assumed_watermark = capture->latest_assumed_watermark =
        -1;
    capture->visits = g_array_new(false, false, sizeof(struct time_span));
    return capture;
}

void thread_queue_free(struct capture *capture, struct thread_queue *queue)
{
    for (GList *link = NULL; (link = g_queue_pop_head_link(&queue->steps));) {
        struct queued_step *queued = link->data;
        if (queued->chunk)
            capture_release_chunk(capture, queued->chunk);
        step_clear(&queued->step);
        g_free(queued);
    }
    g_clear_pointer(&queue->fork_points, g_array_unref);
    g_clear_pointer(&queue->last_sample, unwound_release);
    for (struct unwound *sample = NULL; (sample = g_queue_pop_head(&queue->stack_samples));)
        unwound_release(sample);
    replayer_free(queue->replayer);
    g_free(queue);
}

struct capture *capture_retain(struct capture *capture)
{
    capture->references++;
    return capture;
}

void capture_release(struct capture *capture)
{
    if (--capture->references > 0)
        return;
    for (guint i = 0; i < capture->queues->len; i++) {
        if (capture->queues->pdata[i])
            thread_queue_free(capture, capture->queues->pdata[i]);
    }
    g_ptr_array_unref(capture->queues);
    for (guint i = 0; i < capture->merged_queues->len; i++)
        thread_queue_free(capture, capture->merged_queues->pdata[i]);
    g_ptr_array_unref(capture->merged_queues);
    g_hash_table_unref(capture->merged_by_names);
    g_queue_clear(&capture->growing_merged);
    g_queue_clear(&capture->exited_queues);
    g_ptr_array_unref(capture->waiting_children);
    g_hash_table_unref(capture->missing);
    g_array_unref(capture->visits);
    budget_give(capture->setup.budget, RESOURCE_QUEUED_BYTES, capture->charged_bytes);
    stack_samples_clear(capture);
    g_ptr_array_unref(capture->subscribers);
    splitter_free(capture->buffer.splitter);
    budget_give(capture->setup.budget, RESOURCE_STREAMS, capture->streams->len);
    g_ptr_array_unref(capture->streams);
    sample_account_release(capture->sample_account);
    machine_free(capture->machine);
    json_decref(capture->setup.labels);
    g_string_chunk_free(capture->strings);
    capture->setup.on_freed(capture->setup.user_data, capture->setup.id);
    g_free(capture);
}

struct machine *capture_machine(const struct capture *capture)
{
    return capture->machine;
}

bool capture_has_clock(const struct capture *capture)
{
    return capture->setup.clock != NULL;
}

struct thread_queue *capture_find_queue(const struct capture *capture, const struct thread *thread)
{
    return thread->index < capture->queues->len ? capture->queues->pdata[thread->index] : NULL;
}

struct thread_queue *thread_queue_new(const struct capture *capture, const struct thread *thread)
{
    struct thread_queue *queue = g_new0(struct thread_queue, 1);
    queue->thread = thread;
    pthread_mutex_init(&queue->replay_lock, NULL);
    queue->replayer =
        replayer_new(thread, capture->setup.budget, capture->setup.settings.stack_depth);
    queue->ready_link.data = queue;
    return queue;
}

struct thread_queue *capture_queue(struct capture *capture, const struct thread *thread)
{
    if (thread->index >= capture->queues->len)
        g_ptr_array_set_size(capture->queues, (gint)thread->index + 1);
    struct thread_queue *queue = capture->queues->pdata[thread->index];
    if (queue)
        return queue;
    queue = capture->queues->pdata[thread->index] = thread_queue_new(capture, thread);
    /* A loss cannot have hit a thread that had yet to be. */
    if (thread->parent && thread->born > capture->general_loss_position)
        queue->losses_seen = capture->general_losses;
    return queue;
}

void capture_release_chunk(struct capture *capture, struct chunk *chunk)
{
    if (--chunk->holders > 0)
        return;
    /* A packet that spans two chunks can be skipped with the second, which may be the smaller. */
    uint64_t skipped = MIN(chunk->flow->skipped_bytes, chunk->size);
    capture->bytes.skipped += skipped;
    capture->bytes.decoded += chunk->size - skipped;
    capture->flow_bytes -= flow_size(chunk->flow);
    chunk_free(chunk);
}

static bool add_once(GHashTable *taken, const char *sink, const struct unit *unit)
{
    return g_hash_table_add(taken, g_strdup_printf("%u %s", unit->trace_id, sink));
}

bool capture_add_units(struct capture *capture, const struct named_unit *units, size_t count,
                       GError **error)
{
    WITH_MUTEX(&capture->lock);
    if (capture->streams->len + count > MACHINE_MAX_CPUS)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "a capture may have %d units at most",
                    MACHINE_MAX_CPUS);
    g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < capture->streams->len; i++)
        add_once(taken, capture_stream(capture, i)->sink, &capture_stream(capture, i)->unit);
    for (size_t i = 0; i < count; i++) {
        if (!add_once(taken, units[i].sink, &units[i].unit))
            return FAIL(error, FAULT_INVALID_FIELD,
                        "units[%zu].trace_id: the sink already has a unit with this ID", i);
    }
    if (!budget_take(capture->setup.budget, RESOURCE_STREAMS, count, error))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct stream *stream = stream_new(capture->streams->len, units[i].sink, &units[i].unit,
                                           capture->setup.settings.opencsd_only);
        stream->watermark = capture->trace_watermark;
        g_ptr_array_add(capture->streams, stream);
    }
    return true;
}

void watermarks_clear(struct watermarks *watermarks)
{
    g_clear_pointer(&watermarks->cpus, g_array_unref);
}

static void apply_cpu_watermarks(struct capture *capture, const GArray *cpus)
{
    g_autoptr(GHashTable) by_cpu = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < cpus->len; i++) {
        struct cpu_watermark *own = &g_array_index(cpus, struct cpu_watermark, i);
        const struct cpu_watermark *other = g_hash_table_lookup(by_cpu, GINT_TO_POINTER(own->cpu));
        if (!other || other->trace < own->trace)
            g_hash_table_insert(by_cpu, GINT_TO_POINTER(own->cpu), own);
    }
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        const struct cpu_watermark *own =
            g_hash_table_lookup(by_cpu, GINT_TO_POINTER(stream->unit.cpu));
        if (own)
            waiting_raise_watermark(capture, stream, own->trace);
    }
}

void capture_apply_watermarks(struct capture *capture, const struct watermarks *watermarks)
{
    capture->sideband_watermark = MAX(capture->sideband_watermark, watermarks->sideband);
    capture->trace_watermark = MAX(capture->trace_watermark, watermarks->trace);
    capture->has_watermarks |= watermarks->sideband > 0;
    for (guint i = 0; i < capture->streams->len; i++)
        waiting_raise_watermark(capture, capture_stream(capture, i), watermarks->trace);
    if (watermarks->cpus)
        apply_cpu_watermarks(capture, watermarks->cpus);
    waiting_note_feeding(capture);
}

void capture_apply_sideband(struct capture *capture, const struct watermarks *watermarks)
{
    if (watermarks->sideband > capture->sideband_watermark)
        machine_advance(capture->machine, watermarks->sideband);
}

void capture_set_watermarks(struct capture *capture, const struct watermarks *watermarks)
{
    capture_apply_sideband(capture, watermarks);
    WITH_MUTEX(&capture->lock);
    capture_apply_watermarks(capture, watermarks);
    scheduler_advance(capture);
}

static void close_on_worker(void *argument)
{
    static const struct watermarks all = {POSITION_NEVER, POSITION_NEVER, NULL};
    struct capture *capture = argument;
    capture_apply_sideband(capture, &all);
    {
        WITH_MUTEX(&capture->lock);
        ingest_abandon_buffer(capture);
        capture->closed = true;
        capture_apply_watermarks(capture, &all);
        scheduler_advance(capture);
    }
    capture_release(capture);
}

void capture_close(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    capture->is_closing = true;
    pool_run(capture->setup.pool, close_on_worker, capture_retain(capture));
}

void capture_abandon(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    capture->is_abandoned = true;
}

void capture_note_silence(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    if (capture->setup.live || !capture->has_watermarks)
        scheduler_stop_waiting(capture);
}

void capture_set_traced_time(struct capture *capture, struct traced_time time)
{
    WITH_MUTEX(&capture->lock);
    capture->traced_time = time;
}

void capture_set_wall_clock(struct capture *capture, int64_t position, int64_t time)
{
    WITH_MUTEX(&capture->lock);
    times_set_wall_clock(&capture->times, position, time);
}

bool capture_check_future(struct capture *capture, int64_t time, GError **error)
{
    WITH_MUTEX(&capture->lock);
    return times_check_future(&capture->times, time, capture->queued_steps > 0, capture->name.text,
                              error);
}

int64_t capture_cpu_time(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    return capture->cpu_time;
}

void capture_subscribe(struct capture *capture, struct subscriber *subscriber)
{
    WITH_MUTEX(&capture->lock);
    g_ptr_array_add(capture->subscribers, subscriber_retain(subscriber));
}

void capture_unsubscribe(struct capture *capture, struct subscriber *subscriber)
{
    WITH_MUTEX(&capture->lock);
    g_ptr_array_remove(capture->subscribers, subscriber);
    scheduler_advance(capture);
}

void capture_wake(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    scheduler_send_notices(capture);
    scheduler_advance(capture);
}

struct capture_progress capture_watch(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    capture->is_watched = true;
    capture->watched = scheduler_progress(capture);
    return capture->watched;
}
