/* The trace units of a recording. Errors name the cause, but not the file. One thread. */
#pragma once

#include <glib.h>

#include "client/input/common/cursor.h"
#include "client/lib/auxtrace.h"

struct perf_unit {
    struct auxtrace_unit unit;
    guint index;
    bool has_hardware_id;
    bool is_settled; /* its sink and ID are final; an ID of 0 means that it has none */
    bool has_traced;
    guint first_round; /* in which it did */
    /* The thread that last came to its CPU, and whether the stretch under way has had another. */
    int32_t tid;
    int64_t arrived;
    bool has_started;
    bool has_switched;
};

struct perf_units {
    GPtrArray *list;         /* struct perf_unit */
    GHashTable *by_cpu;      /* points into the list */
    GHashTable *claimed;     /* "ID SINK" of each stream */
    bool counts_kernel_time; /* every unit's timestamps come from the kernel's counter */
    bool has_hardware_ids;
    bool has_raw_trace;
    bool has_foreign_tids; /* perf is in a PID namespace, and trace names threads by the host's IDs
                            */
};

struct perf_units *perf_units_new(void);
void perf_units_free(struct perf_units *units);

/* Fills the list from the body of an AUXTRACE_INFO record. */
bool perf_units_read(struct perf_units *units, struct cursor *body, GError **error);

/* NULL if the CPU has no unit. */
struct perf_unit *perf_units_find(const struct perf_units *units, int32_t cpu);

/* Takes the value of an AUX_OUTPUT_HW_ID record. */
bool perf_units_set_hardware_id(struct perf_units *units, int32_t cpu, uint64_t value,
                                GError **error);

/*
 * Settles the units that can be, and appends those that have a stream to `settled`, an array of
 * struct auxtrace_unit. A unit waits for its hardware ID until it has traced before `round`, and
 * not at all if that is G_MAXUINT.
 */
void perf_units_settle(struct perf_units *units, guint round, GArray *settled);

bool perf_units_have_timestamps(const struct perf_units *units);

/* Whether threads travel in the VMID, which shows that the kernel runs at EL2. */
bool perf_units_show_kernel_at_el2(const struct perf_units *units);
