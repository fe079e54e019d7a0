/*
 * What a recording says about its machine. perf calls each such section a feature. A file has them
 * after its records, and a pipe among them. Not thread-safe.
 */
#pragma once

#include <glib.h>

#include "client/input/code/traced_machine.h"
#include "client/input/common/cursor.h"

enum perf_feature {
    PERF_FEATURE_BUILD_IDS = 2,
    PERF_FEATURE_HOST_NAME = 3,
    PERF_FEATURE_KERNEL_RELEASE = 4,
    PERF_FEATURE_ARCHITECTURE = 6,
    PERF_FEATURE_CPU_COUNTS = 7,
    PERF_FEATURE_CPU_ID = 9,
    PERF_FEATURE_MEMORY = 10,
    PERF_FEATURE_EVENT_NAMES = 12,
    PERF_FEATURE_BPF_PROGRAMS = 25,
    PERF_FEATURE_WALL_CLOCK = 29,
    PERF_FEATURE_FIRST_MAPS = 134, /* simpleperf's: records from before the recording began */
    PERF_FEATURE_COUNT = 256,
};

struct perf_features {
    GHashTable *build_ids;    /* path to hexadecimal build ID */
    GHashTable *shared_paths; /* those with several build IDs, which are left out of the above */
    GHashTable *bpf_code;     /* the uint64_t address of a function to its GBytes */
    char *kernel_release;     /* or NULL */
    char *event_names;        /* with commas between them, or NULL */
    uint32_t online_cpus;     /* or 0 */
    struct recorded_host host;
    /* A position and its time since 1970, if perf was run with -k; or else 0. */
    int64_t wall_clock_position;
    int64_t wall_clock_time;
};

struct perf_features *perf_features_new(void);
void perf_features_free(struct perf_features *features);

bool perf_features_can_read(uint64_t feature);

/* False if the section is damaged. Ignores features that it does not read. */
bool perf_features_read(struct perf_features *features, uint64_t feature, struct cursor section);

/* Reads the body of one build-ID record. */
void perf_features_add_build_id(struct perf_features *features, uint16_t misc, struct cursor *body);

/* Notes the kernel's build ID, unless one is known. It may be NULL. */
void perf_features_set_kernel_build_id(struct perf_features *features, const char *build_id);

/* A build ID in hexadecimal, for the caller to free; NULL if it is too short to be one. */
char *perf_features_format_build_id(struct cursor bytes);
