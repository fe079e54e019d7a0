/*
 * Records that wait for the watermark, in order of position. They count against the budget while
 * they wait, and so do the new threads that they name. The machine does the locking.
 */
#pragma once

#include "daemon/machine/tasks.h"

/* A record whose strings have been interned. */
struct queued_record {
    struct sideband record;
    uint64_t serial;
    struct dso *dso; /* these two are NULL unless the record names one */
    struct comm *comm;
    uint8_t data[];
};

struct sideband_queue {
    struct usage *usage;
    struct name_table *names;
    GTree *records;
    GHashTable *new_tids; /* new tids in those records, already counted as threads */
    uint64_t serials;
};

void sideband_queue_init(struct sideband_queue *queue, struct usage *usage,
                         struct name_table *names);
void sideband_queue_clear(struct sideband_queue *queue);

/* Checks that there is room for all these records, which must then be added. */
bool sideband_queue_admit(struct sideband_queue *queue, const struct tasks *tasks,
                          const struct sideband *records, size_t count, GError **error);
void sideband_queue_add(struct sideband_queue *queue, const struct sideband *record);

/* Takes out the first record, for the caller to free; NULL if none is at or before the position. */
struct queued_record *sideband_queue_pop(struct sideband_queue *queue, int64_t position);
void queued_record_free(struct queued_record *queued);
