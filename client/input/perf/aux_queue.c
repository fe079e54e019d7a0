#include "client/input/perf/aux_queue.h"

#include <linux/perf_event.h>

enum {
    /* perf writes an AUX record and the copy of its bytes at most one round apart. */
    MAX_ROUNDS_TO_WAIT = 3,
    /* In snapshot mode a record waits for the next snapshot, unless this many are waiting. */
    MAX_WAITING_RECORDS = 1 << 15,
};

struct perf_aux_queue {
    const struct perf_setup *setup;
    const struct perf_positions *positions;
    GArray *records; /* struct perf_aux_record, in order of round */
    GArray *copies;  /* struct perf_aux_copy, as they were read */
    struct perf_aux_ranges *ranges;
    int64_t snapshot_position; /* of the last snapshot that was noted, or AUXTRACE_NONE */
    guint snapshot_copies;     /* how many of the first copies are of that snapshot */
};

struct perf_aux_queue *perf_aux_queue_new(const struct perf_setup *setup,
                                          const struct perf_positions *positions)
{
    struct perf_aux_queue *queue = g_new(struct perf_aux_queue, 1);
    *queue = (struct perf_aux_queue){
        .setup = setup,
        .positions = positions,
        .records = g_array_new(false, false, sizeof(struct perf_aux_record)),
        .copies = g_array_new(false, false, sizeof(struct perf_aux_copy)),
        .ranges = perf_aux_ranges_new(setup),
        .snapshot_position = AUXTRACE_NONE,
    };
    return queue;
}

void perf_aux_queue_free(struct perf_aux_queue *queue)
{
    if (!queue)
        return;
    perf_aux_ranges_free(queue->ranges);
    g_array_unref(queue->copies);
    g_array_unref(queue->records);
    g_free(queue);
}

static struct perf_aux_record *record_at(const struct perf_aux_queue *queue, guint index)
{
    return &g_array_index(queue->records, struct perf_aux_record, index);
}

static struct perf_aux_copy *copy_at(const struct perf_aux_queue *queue, guint index)
{
    return &g_array_index(queue->copies, struct perf_aux_copy, index);
}

void perf_aux_queue_add_record(struct perf_aux_queue *queue, struct perf_aux_record record)
{
    g_array_append_val(queue->records, record);
}

void perf_aux_queue_add_copy(struct perf_aux_queue *queue, struct perf_aux_copy copy)
{
    g_array_append_val(queue->copies, copy);
}

void perf_aux_queue_set_horizons(struct perf_aux_queue *queue, guint round)
{
    for (guint i = queue->records->len; i-- > 0;) {
        struct perf_aux_record *record = record_at(queue, i);
        if (record->horizon != AUXTRACE_NONE)
            break;
        if (record->round < round)
            record->horizon = queue->positions->latest;
    }
}

void perf_aux_queue_note_complete(struct perf_aux_queue *queue)
{
    for (guint i = 0; i < queue->records->len; i++) {
        struct perf_aux_record *record = record_at(queue, i);
        if (record->position <= queue->positions->complete)
            record->horizon = queue->positions->complete;
    }
}

void perf_aux_queue_describe_copies(struct perf_aux_queue *queue, guint round)
{
    for (guint i = 0; !queue->setup->has_aux_records && i < queue->copies->len; i++) {
        struct perf_aux_copy *copy = copy_at(queue, i);
        if (copy->is_described || copy->round >= round)
            continue;
        copy->is_described = true;
        struct perf_aux_record record = {
            .position = copy->position,
            .horizon = queue->positions->latest,
            .offset = copy->offset,
            .size = copy->bytes.size,
            .cpu = copy->cpu,
            .tid = copy->tid,
            .is_raw = queue->setup->units->format->is_raw(0),
            .round = copy->round,
        };
        g_array_append_val(queue->records, record);
    }
}

struct perf_aux_ranges *perf_aux_queue_ranges(const struct perf_aux_queue *queue)
{
    return queue->ranges;
}

static void cut_first(struct perf_aux_queue *queue, guint count)
{
    perf_aux_ranges_cut(queue->ranges, queue->records, count, queue->copies);
    g_array_remove_range(queue->records, 0, count);
}

void perf_aux_queue_cut_all(struct perf_aux_queue *queue)
{
    cut_first(queue, queue->records->len);
}

static bool is_ready(const struct perf_aux_queue *queue, guint index, enum perf_send_reason reason)
{
    const struct perf_aux_record *record = record_at(queue, index);
    if (reason == PERF_PIPE_ENDED || queue->records->len - index > MAX_WAITING_RECORDS)
        return true;
    /* A record that ended earlier may yet come, and must be sent first. */
    if (reason == PERF_ROUND_ENDED &&
        (record->horizon == AUXTRACE_NONE || record->position > queue->positions->complete))
        return false;
    if (record->position <= queue->snapshot_position ||
        perf_aux_ranges_can_cut(queue->ranges, record, queue->copies))
        return true;
    return !(record->flags & PERF_AUX_FLAG_OVERWRITE) &&
           queue->positions->round - record->round > MAX_ROUNDS_TO_WAIT;
}

static int compare_rounds(const void *a, const void *b)
{
    guint left = ((const struct perf_aux_record *)a)->round;
    guint right = ((const struct perf_aux_record *)b)->round;
    return (left > right) - (left < right);
}

bool perf_aux_queue_cut_ready(struct perf_aux_queue *queue, enum perf_send_reason reason)
{
    g_array_sort(queue->records, perf_positions_compare);
    guint count = 0;
    for (; count < queue->records->len && is_ready(queue, count, reason); count++) {
        struct perf_aux_record *record = record_at(queue, count);
        if (record->horizon == AUXTRACE_NONE)
            record->horizon = queue->positions->latest;
    }
    cut_first(queue, count);
    g_array_sort(queue->records, compare_rounds);
    return count > 0;
}

void perf_aux_queue_note_snapshot(struct perf_aux_queue *queue, int64_t position)
{
    queue->snapshot_position = position;
    queue->snapshot_copies = queue->copies->len;
}

void perf_aux_queue_give_up(struct perf_aux_queue *queue, int64_t position)
{
    guint kept = 0;
    for (guint i = 0; i < queue->records->len; i++) {
        if (record_at(queue, i)->position <= position)
            perf_aux_ranges_skip(queue->ranges, record_at(queue, i));
        else
            *record_at(queue, kept++) = *record_at(queue, i);
    }
    g_array_set_size(queue->records, kept);
}

struct perf_waiting_trace perf_aux_queue_count_after(const struct perf_aux_queue *queue,
                                                     int64_t position)
{
    struct perf_waiting_trace waiting = {0};
    for (guint i = 0; i < queue->records->len; i++) {
        const struct perf_aux_record *record = record_at(queue, i);
        waiting.records += record->position > position;
        waiting.bytes += record->position > position ? record->size : 0;
    }
    return waiting;
}

int64_t perf_aux_queue_earliest(const struct perf_aux_queue *queue)
{
    int64_t earliest = INT64_MAX;
    for (guint i = 0; i < queue->records->len; i++)
        earliest = MIN(earliest, record_at(queue, i)->position);
    for (guint i = 0; !queue->setup->has_aux_records && i < queue->copies->len; i++) {
        if (!copy_at(queue, i)->is_described)
            earliest = MIN(earliest, copy_at(queue, i)->position);
    }
    return earliest;
}

uint64_t perf_aux_queue_forget_copies(struct perf_aux_queue *queue)
{
    /* Without this limit, a record whose own copy never comes would keep all later copies. */
    guint round = queue->positions->round;
    guint oldest_round = round - MIN(round, MAX_ROUNDS_TO_WAIT + 2);
    uint64_t first_needed = UINT64_MAX;
    guint kept = 0;
    /* A snapshot's copies go at once, or a later record could take their padding for trace. */
    for (guint i = queue->snapshot_copies; i < queue->copies->len; i++) {
        struct perf_aux_copy copy = *copy_at(queue, i);
        if (copy.round < oldest_round || perf_aux_ranges_have_used(queue->ranges, &copy))
            continue;
        first_needed = MIN(first_needed, copy.bytes.offset);
        *copy_at(queue, kept++) = copy;
    }
    g_array_set_size(queue->copies, kept);
    queue->snapshot_copies = 0;
    return first_needed;
}
