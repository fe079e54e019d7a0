/*
 * The events of a recording. Each event chooses which fields its records have, so a record cannot
 * be parsed without finding its event. Not thread-safe.
 */
#pragma once

#include <glib.h>

#include "client/input/common/cursor.h"

/* The fields of perf_event_attr that matter here. */
struct perf_event {
    uint32_t type;
    uint64_t sample_type;
    uint64_t read_format;
    uint64_t branch_sample_type;
    uint64_t user_registers;
    uint64_t trailer; /* the sample_type bits in its other records' sample_id */
};

/* Who wrote a record, and when. What the record does not say is AUXTRACE_NONE. */
struct perf_origin {
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    int64_t time;
};

struct perf_events {
    GPtrArray *list;       /* struct perf_event */
    GHashTable *by_id;     /* points into the list */
    GHashTable *cpu_by_id; /* for the IDs of events that are on one CPU */
    GHashTable *cpus;      /* the CPUs that have such an event */
    bool follows_tasks;    /* some event is known to be bound to a thread */
    bool records_switches;
    bool timed;         /* every event's records carry a time */
    bool has_own_clock; /* those times are not on perf's clock */
};

struct perf_events *perf_events_new(void);
void perf_events_free(struct perf_events *events);

/* `attribute` is a perf_event_attr of any length. Events and IDs beyond a limit are ignored. */
void perf_events_add(struct perf_events *events, struct cursor attribute, struct cursor ids);

/* Reads the body of an ID_INDEX record, which says where each ID's event was opened. */
void perf_events_add_index(struct perf_events *events, struct cursor *body);

/* Takes the sample_id trailer off the body of a kernel record. */
struct perf_origin perf_events_take_origin(const struct perf_events *events, struct cursor *body);

/* Takes the fields up to the period off the body of a sample. Returns its event, or NULL. */
const struct perf_event *perf_events_take_sample_head(const struct perf_events *events,
                                                      struct cursor *body,
                                                      struct perf_origin *origin);
