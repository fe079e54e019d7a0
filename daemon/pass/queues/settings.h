/* What a pass is asked to do, and its limits. They never change once it has trace. */
#pragma once

#include "daemon/replay/sink/filter.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As `history`, it sets no limit beyond the budgets. */
#define ENDLESS_HISTORY (UINT64_MAX / 4)

struct pass_settings {
    bool is_query; /* it is not its capture's first pass */
    /* If `has_scope`, it is only about the times and CPUs of `scope`: see replay/follow_scope.h. */
    bool has_scope;
    struct filter scope;
    uint64_t history;      /* how many bytes of it to keep */
    bool history_is_fixed; /* it is paid for elsewhere, as a clip's is, and never gets shorter */
    bool keeps_only;       /* it decodes nothing, and only keeps history */
    bool live;             /* for these two, see OpenCapture in the interface file */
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

/* The last time that the pass is about. */
static inline int64_t pass_settings_end(const struct pass_settings *settings)
{
    return settings->scope.limits_time ? settings->scope.time_to : POSITION_NEVER;
}
