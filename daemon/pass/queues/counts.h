/* What a pass has met so far, for its status. Hold the pass's lock. */
#pragma once

#include "daemon/flow/gap.h"
#include "daemon/machine/machine.h"
#include "daemon/replay/sink/filter.h"

enum limit {
    LIMIT_STACK_DEPTH,
    LIMIT_PROFILE_BYTES,
    LIMIT_EXITED_THREADS,
    LIMIT_EXITED_NAMES,
    LIMIT_QUEUE,
    LIMIT_BLOCK_BYTES,
    LIMIT_IMAGE_BYTES,
    LIMIT_THREADS,
    LIMIT_MAPPINGS,
    LIMIT_COUNT,
};

/* Its key in the configuration. Any thread may call. */
const char *limit_key(enum limit limit);

/* When the trace ran. Times are on the sideband's clock, and negative until they are known. */
struct decoded_span {
    bool has_dealt; /* some execution has gone to its thread, even if it had no time */
    int64_t first;
    int64_t last;        /* of what has been replayed */
    int64_t dealt_until; /* what is still being replayed ran no later than this */
};

static inline bool decoded_span_is_known(const struct decoded_span *span)
{
    return span->first >= 0 && span->last >= span->first;
}

/* What the lack of one file's code has cost. */
struct missing_cost {
    uint64_t gaps;
    uint64_t bytes;
};

struct pass_counts {
    const char *log_name;       /* borrowed; NULL if limits are not to be logged */
    const struct filter *scope; /* borrowed, or NULL; gaps at other times do not count */
    uint64_t gaps[GAP_REASON_COUNT];
    uint64_t limits[LIMIT_COUNT]; /* how often each has cut what the pass holds */
    struct decoded_span span;
    GHashTable *missing; /* from a dso to its struct missing_cost */
};

void pass_counts_init(struct pass_counts *counts, const char *log_name);
void pass_counts_clear(struct pass_counts *counts);

static inline bool pass_counts_take_time(const struct pass_counts *counts, int64_t time)
{
    return !counts->scope || filter_takes_time(counts->scope, time);
}

/* The first time that a limit is reached, it is also logged. */
void pass_counts_add_limit(struct pass_counts *counts, enum limit limit, uint64_t times);

/* Brings up to date the limits that the machine counts. */
void pass_counts_update_limits(struct pass_counts *counts, const struct machine *machine);

void pass_counts_add_missing(struct pass_counts *counts, const struct dso *dso,
                             struct missing_cost cost);

/* An execution that began at `time`, from the buffer at `position`, has gone to its thread. */
void pass_counts_note_dealt(struct pass_counts *counts, int64_t time, int64_t position);
