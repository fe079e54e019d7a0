/*
 * The sideband and the stack samples that wait to be sent. They are added in any order, and come
 * out in order of position. Once taking has begun, nothing may be added until the queue has been
 * emptied. Not thread-safe.
 */
#pragma once

#include "client/input/perf/sideband.h"

/* One of perf's ordinary samples that has a user stack. Its body is parsed again to be sent. */
struct perf_sample {
    int64_t position;
    struct auxtrace_bytes body;
    int32_t cpu;
};

struct perf_sideband_queue;

struct perf_sideband_queue *perf_sideband_queue_new(void);
void perf_sideband_queue_free(struct perf_sideband_queue *queue);

/* Adds the sideband that one of the kernel's records stands for, if any: see sideband.h. */
void perf_sideband_queue_convert(struct perf_sideband_queue *queue, struct perf_record *record,
                                 int64_t position);

/* Adds sideband that was inferred, and has no record of its own. It must have no strings. */
void perf_sideband_queue_add(struct perf_sideband_queue *queue, struct auxtrace_sideband record);

void perf_sideband_queue_add_sample(struct perf_sideband_queue *queue, struct perf_sample sample);

/* Drops the samples for which `keeps` is false. */
void perf_sideband_queue_filter_samples(struct perf_sideband_queue *queue,
                                        bool (*keeps)(const struct perf_sample *sample,
                                                      void *user_data),
                                        void *user_data);

/* Whether the mapping of a guest's kernel has ever been added. */
bool perf_sideband_queue_has_guest(const struct perf_sideband_queue *queue);

/*
 * These take the next record or sample, unless it is after `until`. It is valid until the queue is
 * emptied.
 */
const struct perf_sideband *perf_sideband_queue_take(struct perf_sideband_queue *queue,
                                                     int64_t until);
const struct perf_sample *perf_sideband_queue_take_sample(struct perf_sideband_queue *queue,
                                                          int64_t until);

void perf_sideband_queue_empty(struct perf_sideband_queue *queue);
