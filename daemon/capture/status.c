#include "daemon/capture/status.h"

#include "daemon/base/lock.h"
#include "daemon/capture/listing.h"
#include "daemon/capture/scheduler.h"

enum {
    BYTES_PER_ROW = 128
};

struct thread_row {
    struct thread thread;
    struct thread_names names;
    uint64_t instructions;
};

/* There may be very many, so they are only copied while the capture's lock is held. */
static GArray *copy_threads(const struct capture *capture)
{
    GArray *rows = g_array_new(false, false, sizeof(struct thread_row));
    g_autoptr(GPtrArray) queues = listing_queues(capture);
    for (guint i = 0; i < queues->len; i++) {
        const struct thread_queue *queue = queues->pdata[i];
        struct thread_row row = {
            {.pid = queue->thread->pid, .tid = queue->thread->tid, .cpu = queue->thread->cpu},
            listing_names(capture, queue),
            queue->instructions,
        };
        if (row.instructions > 0)
            g_array_append_val(rows, row);
    }
    return rows;
}

static json_t *describe_threads(const GArray *rows, const struct filter *filter)
{
    json_t *threads = json_array();
    for (guint i = 0; i < rows->len; i++) {
        const struct thread_row *row = &g_array_index(rows, struct thread_row, i);
        if (filter && !filter_takes_thread(filter, &row->thread, row->names.comm))
            continue;
        json_t *described = listing_thread(&row->thread, row->names);
        json_object_set_new(described, "instructions", json_integer((json_int_t)row->instructions));
        json_array_append_new(threads, described);
    }
    return threads;
}

static void set_counts(json_t *object, const struct flow_counts *counts)
{
    json_object_set_new(object, "instructions", json_integer((json_int_t)counts->instructions));
    json_object_set_new(object, "branches", json_integer((json_int_t)counts->branches));
    json_object_set_new(object, "exceptions", json_integer((json_int_t)counts->exceptions));
}

static json_t *describe_streams(const struct capture *capture, const struct filter *filter,
                                struct flow_counts *total)
{
    json_t *streams = json_array();
    for (guint i = 0; i < capture->streams->len; i++) {
        const struct stream *stream = capture_stream(capture, i);
        total->instructions += stream->counts.instructions;
        total->branches += stream->counts.branches;
        total->exceptions += stream->counts.exceptions;
        if (filter && !filter_takes_cpu(filter, stream->unit.cpu))
            continue;
        json_t *described =
            json_pack("{ss si so ss ss}", "sink", stream->sink, "trace_id", stream->unit.trace_id,
                      "cpu", listing_id(stream->unit.cpu), "protocol",
                      protocol_names[stream->unit.protocol], "decoder", stream->decoder_type->name);
        set_counts(described, &stream->counts);
        json_array_append_new(streams, described);
    }
    return streams;
}

static json_t *describe_gaps(const struct capture *capture)
{
    json_t *gaps = json_object();
    for (enum gap_reason reason = 0; reason < GAP_REASON_COUNT; reason++) {
        if (capture->gaps[reason] > 0)
            json_object_set_new(gaps, gap_reason_name(reason),
                                json_integer((json_int_t)capture->gaps[reason]));
    }
    return gaps;
}

static json_t *describe_missing_images(const struct capture *capture)
{
    json_t *images = json_array();
    g_autoptr(GPtrArray) missed = machine_list_missed(capture->machine);
    for (guint i = 0; i < missed->len; i++) {
        const struct dso *dso = missed->pdata[i];
        const struct missing_cost *cost = g_hash_table_lookup(capture->missing, dso);
        json_array_append_new(images,
                              json_pack("{ss ss? sI sI}", "path", dso->path.text, "build_id",
                                        dso->build_id, "gaps", (json_int_t)(cost ? cost->gaps : 0),
                                        "bytes", (json_int_t)(cost ? cost->bytes : 0)));
    }
    return images;
}

static const char *state_of(const struct capture *capture)
{
    if (!capture->is_closing)
        return "open";
    return scheduler_progress(capture).is_finished ? "closed" : "closing";
}

size_t capture_status_rows(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    return capture->streams->len + capture->queues->len + capture->merged_queues->len +
           g_hash_table_size(capture->missing) + capture->label_bytes / BYTES_PER_ROW;
}

json_t *capture_summary(struct capture *capture)
{
    WITH_MUTEX(&capture->lock);
    uint64_t instructions = 0;
    for (guint i = 0; i < capture->streams->len; i++)
        instructions += capture_stream(capture, i)->counts.instructions;
    return json_pack("{ss sI sI sI}", "capture", capture->name.text, "id",
                     (json_int_t)capture->setup.id, "opened", (json_int_t)capture->opened,
                     "instructions", (json_int_t)instructions);
}

json_t *capture_status(struct capture *capture, const struct filter *filter)
{
    pthread_mutex_lock(&capture->lock);
    json_t *status =
        json_pack("{ss sI ss sb so}", "capture", capture->name.text, "id",
                  (json_int_t)capture->setup.id, "state", state_of(capture), "live",
                  capture->setup.live, "labels", json_deep_copy(capture->setup.labels));
    json_object_set_new(status, "uid", json_integer(capture->setup.uid));
    json_object_set_new(status, "opened", json_integer(capture->opened));
    struct flow_counts total = {0};
    json_t *streams = describe_streams(capture, filter, &total);
    set_counts(status, &total);
    json_object_set_new(status, "bytes",
                        json_pack("{sI sI sI sI}", "received", (json_int_t)capture->bytes.received,
                                  "decoded", (json_int_t)capture->bytes.decoded, "skipped",
                                  (json_int_t)capture->bytes.skipped, "queued",
                                  (json_int_t)capture_queued_bytes(capture)));
    struct sample_counts samples = sample_account_read(capture->sample_account);
    json_object_set_new(status, "samples",
                        json_pack("{sI sI sI sI}", "matched", (json_int_t)samples.matched,
                                  "delivered", (json_int_t)samples.delivered, "dropped",
                                  (json_int_t)samples.dropped, "queued",
                                  (json_int_t)samples.queued));
    struct traced_time time = capture->traced_time;
    json_object_set_new(status, "traced_share",
                        time.elapsed > 0 ? json_real((double)time.traced / (double)time.elapsed)
                                         : json_null());
    json_object_set_new(status, "limits", limits_describe(&capture->limits));
    times_describe(&capture->times, status);
    json_object_set_new(status, "gaps", describe_gaps(capture));
    json_object_set_new(status, "streams", streams);
    json_t *missing_images = describe_missing_images(capture);
    g_autoptr(GArray) threads = copy_threads(capture);
    pthread_mutex_unlock(&capture->lock);
    json_object_set_new(status, "threads", describe_threads(threads, filter));
    json_object_set_new(status, "missing_images", missing_images);
    return status;
}
