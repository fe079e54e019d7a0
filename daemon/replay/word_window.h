/* The next few words of an execution, with what replay has worked out about them. */
#pragma once

#include "daemon/replay/durations.h"
#include "daemon/replay/fast_path.h"
#include "daemon/replay/follow_time.h"

struct word_window {
    const struct flow *flow;
    struct time_cursor time;
    uint32_t first; /* in the flow */
    uint32_t count;
    const flow_word *words;
    struct duration_sums sums; /* if its time is too long for a cell, it has only one word */
    uint64_t increments[DURATIONS_MAX_WORDS];
    struct cell_step steps[DURATIONS_MAX_WORDS]; /* these two only if some records need them */
    struct lasting_steps lasting;
};
