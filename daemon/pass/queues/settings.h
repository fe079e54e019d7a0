/* What a pass is asked to do, and its limits. They never change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The buffers whose positions are from `from` to `until`, both included. */
struct buffer_range {
    int64_t from;
    int64_t until;
};

struct pass_settings {
    struct buffer_range range;
    bool live; /* for these two, see OpenCapture in the interface file */
    bool shed;
    /* With more trace queued, a file's agent must wait, and a live pass drops samples. */
    size_t queue_mark;
    /* With more than this, any agent must wait, and the pass stops waiting for watermarks. */
    size_t queue_limit;
    int64_t quiet_cpu; /* see sequencer/waiting.h; in microseconds, or 0 to wait for ever */
    /* However long a CPU goes between buffers, the sideband for its next one is kept. */
    bool has_no_time_limit;
    uint32_t stack_depth;
    size_t exited_threads; /* how many are kept apart */
    size_t exited_bytes;   /* and what their profiles may take */
    size_t exited_names;   /* how many names the others are merged under */
};
