#include "daemon/pass/queues/counts.h"

#include "daemon/base/log.h"
#include "proto/limit_effects.h"

const char *limit_key(enum limit limit)
{
    static const char *const keys[LIMIT_COUNT] = {
        [LIMIT_STACK_DEPTH] = "stack_depth",
        [LIMIT_PROFILE_BYTES] = "profile_bytes",
        [LIMIT_EXITED_THREADS] = "exited_threads",
        [LIMIT_EXITED_NAMES] = "exited_names",
        [LIMIT_QUEUE] = "queue_limit",
        [LIMIT_BLOCK_BYTES] = "block_bytes",
        [LIMIT_IMAGE_BYTES] = "image_bytes",
        [LIMIT_THREADS] = "threads",
        [LIMIT_MAPPINGS] = "mappings",
    };
    return keys[limit];
}

void pass_counts_init(struct pass_counts *counts, const char *log_name)
{
    *counts = (struct pass_counts){
        .log_name = log_name,
        .span = {.first = -1, .last = -1, .dealt_until = -1},
        .missing = g_hash_table_new_full(NULL, NULL, NULL, g_free),
    };
}

void pass_counts_clear(struct pass_counts *counts)
{
    g_hash_table_unref(counts->missing);
}

void pass_counts_add_limit(struct pass_counts *counts, enum limit limit, uint64_t times)
{
    if (times > 0 && counts->limits[limit] == 0 && counts->log_name)
        log_line(LOG_NOTICE, "%s has reached the limit %s: %s", counts->log_name, limit_key(limit),
                 limit_effect(limit_key(limit)));
    counts->limits[limit] += times;
}

static void raise_to(struct pass_counts *counts, enum limit limit, uint64_t times)
{
    pass_counts_add_limit(counts, limit, times - counts->limits[limit]);
}

void pass_counts_update_limits(struct pass_counts *counts, const struct machine *machine)
{
    raise_to(counts, LIMIT_IMAGE_BYTES, machine_shortages(machine, RESOURCE_IMAGE_BYTES));
    raise_to(counts, LIMIT_THREADS, machine_shortages(machine, RESOURCE_THREADS));
    raise_to(counts, LIMIT_MAPPINGS, machine_shortages(machine, RESOURCE_MAPPINGS));
}

void pass_counts_add_missing(struct pass_counts *counts, const struct dso *dso,
                             struct missing_cost cost)
{
    struct missing_cost *total = g_hash_table_lookup(counts->missing, dso);
    if (!total)
        g_hash_table_insert(counts->missing, (void *)dso, total = g_new0(struct missing_cost, 1));
    total->gaps += cost.gaps;
    total->bytes += cost.bytes;
}

void pass_counts_note_dealt(struct pass_counts *counts, int64_t time, int64_t position)
{
    struct decoded_span *span = &counts->span;
    span->has_dealt = true;
    if (time < 0)
        return;
    if (counts->scope)
        time = MAX(time, counts->scope->time_from);
    span->first = span->first < 0 ? time : MIN(span->first, time);
    span->dealt_until = MAX(span->dealt_until, MAX(time, position));
}
