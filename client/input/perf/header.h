/* What surrounds the records of a perf.data file: its header, attributes and features. */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/input_options.h"
#include "client/input/perf/events.h"
#include "client/input/perf/features.h"

enum {
    PERF_PIPE_HEADER_BYTES = 16
};

struct perf_section {
    uint64_t offset;
    uint64_t size;
};

/* Where a file's records are. Either section may be empty, or reach past the end of the file. */
struct perf_layout {
    struct perf_section first_maps;
    struct perf_section data;
};

/*
 * These two look at the first bytes of an input. If it is not perf's, the error says what it seems
 * to be.
 */
bool perf_header_check_magic(const char *path, struct cursor start, GError **error);
bool perf_header_is_pipe(struct cursor start);

/*
 * Fills in the events, the features and the layout. A file in the pipe format has its events and
 * features among the records, so for that only the layout is found.
 */
bool perf_header_read(struct file *file, struct perf_events *events, struct perf_features *features,
                      const struct input_options *options, struct perf_layout *layout,
                      GError **error);
