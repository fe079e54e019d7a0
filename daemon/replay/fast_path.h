/*
 * Replay's hot loop. It takes plain jumps, calls and returns, in the stack and in the graph, and
 * counts the runs that they lead to. It stops at anything else, which follow_branch.c then takes.
 * It makes no records, but says where each word led, so that those can be made afterwards.
 */
#pragma once

#include "daemon/replay/follow_state.h"

struct fast_words {
    const struct flow *flow;
    const flow_word *words;
    /* For each word: see durations.h. A change of code takes no time. */
    const uint64_t *increments;
    struct cell_step *steps; /* unless NULL, this gets an entry for each run that is taken */
    uint32_t count;
};

/* Whether the thread is in a state that the loop can start from. */
static inline bool fast_path_may_begin(const struct follow_state *follow)
{
    /* A forked child's first call or return has a rule of its own. */
    return follow->phase == PHASE_IN_CODE &&
           (!follow->state.stack.just_forked || follow->last_code->linked.code.privileged);
}

/* Returns how many words it has taken. It does not add them to the thread's instructions. */
uint32_t fast_path_follow(struct follow_state *follow, const struct fast_words *input);
