/*
 * Which threads each CPU of a machine ran, and when tracing was off. The machine does the locking.
 */
#pragma once

#include "daemon/machine/copy.h"
#include "daemon/machine/sideband.h"
#include "daemon/machine/thread.h"
#include "daemon/machine/usage.h"

struct cpus {
    struct usage *usage;
    GArray *by_number;
    GArray *anyone_untraced; /* spans in which any thread may have run untraced, or NULL */
    uint64_t turns;          /* in all schedules */
};

void cpus_init(struct cpus *cpus, struct usage *usage);
void cpus_clear(struct cpus *cpus);

/* `off_cpu` is as in struct turn. */
void cpus_apply_switch(struct cpus *cpus, const struct sideband *record, uint64_t off_cpu);

/* Takes an untraced record for an idle task, or one that names no thread. Others are ignored. */
void cpus_apply_untraced(struct cpus *cpus, const struct sideband *record);

void cpus_forget(struct cpus *cpus, int64_t position);

/* It is empty if no record has mentioned the CPU. Valid until the next change. */
const struct schedule *cpus_schedule(const struct cpus *cpus, int32_t number);

/* Adds what the CPUs know to a thread's itinerary. The thread is on CPU `number` at `until`. */
void cpus_complete_itinerary(const struct cpus *cpus, int32_t tid, int32_t number, int64_t from,
                             int64_t until, struct itinerary *itinerary);

/* These two do the CPUs' part of a machine's copy. */
void cpus_copy(const struct cpus *cpus, struct copied_span span, struct machine_copy *copy);
void cpus_restore(struct cpus *cpus, const struct machine_copy *copy);
