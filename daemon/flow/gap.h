/* Why a stream of trace, or of samples, has a break in it. Any thread may call. */
#pragma once

#include <stdbool.h>

enum gap_reason {
    GAP_FILTER,
    GAP_STOPPED,
    GAP_UNTRACED, /* the thread may have run where, or while, nothing was traced */
    GAP_OVERFLOW,
    GAP_TRUNCATED,
    GAP_MISSING_IMAGE,
    GAP_WRONG_IMAGE,
    GAP_UNKNOWN_PATCH, /* the kernel rewrites this code, and the trace does not show how it ran */
    GAP_DAMAGED,
    GAP_ELIDED,      /* the trace unit left out which way the code went */
    GAP_UNSUPPORTED, /* no decoder takes the trace unit's configuration */
    GAP_LATE,
    GAP_OVERLOAD,
    GAP_SLOW_SUBSCRIBER,
    GAP_REASON_COUNT,
};

const char *gap_reason_name(enum gap_reason reason);

/* False for a pause: tracing was off by design. */
bool gap_is_loss(enum gap_reason reason);

/* Whether the trace is intact, but its code cannot be followed until the next address packet. */
bool gap_is_in_unread_code(enum gap_reason reason);

/* Whether its thread may have called and returned unseen, so that none of its frames is sure. */
bool gap_hides_calls(enum gap_reason reason);

/* Whether other threads may have run, unseen, during it. */
bool gap_hides_switches(enum gap_reason reason);
