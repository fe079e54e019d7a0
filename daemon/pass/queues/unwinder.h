/*
 * A pass's stack samples wait here until the sideband of their time has come. One worker at a time
 * then unwinds them, in order of position. Hold the pass's lock, unless a call says otherwise.
 */
#pragma once

#include "daemon/store/item.h"

enum {
    UNWIND_JOB_SAMPLES = 64
};

/* It starts zeroed, and its fields are private. */
struct unwinder {
    GQueue waiting; /* of store items */
    GQueue in_hand; /* those of the job */
    bool is_unsorted;
};

struct unwind_job {
    size_t count;
    struct store_item *samples[UNWIND_JOB_SAMPLES];
    struct unwound *results[UNWIND_JOB_SAMPLES]; /* the caller's to release */
};

void unwinder_clear(struct unwinder *unwinder);

/* Retains the item. After adding some, sort them. */
void unwinder_add(struct unwinder *unwinder, struct store_item *sample);
void unwinder_sort(struct unwinder *unwinder);

/* Adds a reference to each item that has yet to be unwound. */
void unwinder_list(const struct unwinder *unwinder, GPtrArray *items);

/* Whether some samples up to the sideband's watermark have yet to be unwound. */
bool unwinder_is_behind(const struct unwinder *unwinder, int64_t sideband_watermark);

bool unwinder_has_job(const struct unwinder *unwinder, int64_t sideband_watermark);

/* It needs nothing of the machine from before this position. */
int64_t unwinder_needed_from(const struct unwinder *unwinder);

/* A job takes these three. The middle one does the work, and needs no lock. */
void unwinder_begin_job(struct unwinder *unwinder, int64_t sideband_watermark,
                        struct unwind_job *job);
void unwind_job_run(struct unwind_job *job);
void unwinder_end_job(struct unwinder *unwinder);
