/* A line on the terminal that shows how far a long push is. One thread at a time may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress_line {
    bool enabled;
    bool shown;
    int64_t next_update; /* on GLib's monotonic clock */
};

/* Nothing is ever shown unless it is wanted and standard error is a terminal. */
struct progress_line progress_line_start(bool wanted);
/* total_bytes is 0 if it is not known. */
void progress_line_update(struct progress_line *progress, uint64_t done_bytes,
                          uint64_t total_bytes);

/* Erases the line, for something else to be written. The next update brings it back. */
void progress_line_clear(struct progress_line *progress);
