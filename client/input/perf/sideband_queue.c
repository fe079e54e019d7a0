#include "client/input/perf/sideband_queue.h"

#include "client/input/perf/positions.h"

enum {
    STRING_BLOCK_BYTES = 4096
};

struct perf_sideband_queue {
    GArray *records;       /* struct perf_sideband */
    GArray *samples;       /* struct perf_sample */
    GStringChunk *strings; /* those of the records */
    bool has_guest;
    bool is_sorted;
    guint taken_records;
    guint taken_samples;
};

struct perf_sideband_queue *perf_sideband_queue_new(void)
{
    struct perf_sideband_queue *queue = g_new0(struct perf_sideband_queue, 1);
    queue->records = g_array_new(false, false, sizeof(struct perf_sideband));
    queue->samples = g_array_new(false, false, sizeof(struct perf_sample));
    queue->strings = g_string_chunk_new(STRING_BLOCK_BYTES);
    return queue;
}

void perf_sideband_queue_free(struct perf_sideband_queue *queue)
{
    if (!queue)
        return;
    g_string_chunk_free(queue->strings);
    g_array_unref(queue->samples);
    g_array_unref(queue->records);
    g_free(queue);
}

void perf_sideband_queue_convert(struct perf_sideband_queue *queue, struct perf_record *record,
                                 int64_t position)
{
    struct perf_sideband sideband;
    if (!perf_sideband_convert(record, position, queue->strings, &sideband))
        return;
    g_array_append_val(queue->records, sideband);
    queue->has_guest |= sideband.kind == PERF_SIDEBAND_GUEST_KERNEL;
}

void perf_sideband_queue_add(struct perf_sideband_queue *queue, struct auxtrace_sideband record)
{
    struct perf_sideband sideband = {.record = record};
    g_array_append_val(queue->records, sideband);
}

void perf_sideband_queue_add_sample(struct perf_sideband_queue *queue, struct perf_sample sample)
{
    g_array_append_val(queue->samples, sample);
}

void perf_sideband_queue_filter_samples(struct perf_sideband_queue *queue,
                                        bool (*keeps)(const struct perf_sample *sample,
                                                      void *user_data),
                                        void *user_data)
{
    struct perf_sample *samples = (void *)queue->samples->data;
    guint kept = 0;
    for (guint i = 0; i < queue->samples->len; i++) {
        if (keeps(&samples[i], user_data))
            samples[kept++] = samples[i];
    }
    g_array_set_size(queue->samples, kept);
}

bool perf_sideband_queue_has_guest(const struct perf_sideband_queue *queue)
{
    return queue->has_guest;
}

static int compare_records(const void *a, const void *b)
{
    return perf_positions_compare(&((const struct perf_sideband *)a)->record.position,
                                  &((const struct perf_sideband *)b)->record.position);
}

static void sort(struct perf_sideband_queue *queue)
{
    if (queue->is_sorted)
        return;
    g_array_sort(queue->records, compare_records);
    g_array_sort(queue->samples, perf_positions_compare);
    queue->is_sorted = true;
}

const struct perf_sideband *perf_sideband_queue_take(struct perf_sideband_queue *queue,
                                                     int64_t until)
{
    sort(queue);
    const struct perf_sideband *records = (const void *)queue->records->data;
    guint next = queue->taken_records;
    if (next == queue->records->len || records[next].record.position > until)
        return NULL;
    return &records[queue->taken_records++];
}

const struct perf_sample *perf_sideband_queue_take_sample(struct perf_sideband_queue *queue,
                                                          int64_t until)
{
    sort(queue);
    const struct perf_sample *samples = (const void *)queue->samples->data;
    guint next = queue->taken_samples;
    if (next == queue->samples->len || samples[next].position > until)
        return NULL;
    return &samples[queue->taken_samples++];
}

void perf_sideband_queue_empty(struct perf_sideband_queue *queue)
{
    g_array_set_size(queue->records, 0);
    g_array_set_size(queue->samples, 0);
    g_string_chunk_clear(queue->strings);
    queue->taken_records = queue->taken_samples = 0;
    queue->is_sorted = false;
}
