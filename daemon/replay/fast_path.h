/*
 * Replay's hot loop. It takes plain jumps, calls and returns, in the stack and in the graph, and
 * counts the runs that they lead to. It stops at anything else, which follow_branch.c then takes.
 * It makes no records, but says where each word led, so that those can be made afterwards.
 */
#pragma once

#include "daemon/replay/durations.h"
#include "daemon/replay/follow_state.h"

/* A step into or out of a function. */
struct lasting_step {
    flow_word before; /* its exit is that of the run before the step */
    uint32_t from;    /* the node before the step */
    uint16_t index;   /* of the word that it leads to */
    uint16_t depth;   /* private */
    struct cell_step step;
};

/*
 * The steps that are left without those of the calls that both began and ended among some words.
 * They are few. They go from `first` to the end of the list, in order.
 */
struct lasting_steps {
    uint32_t first;
    struct lasting_step list[DURATIONS_MAX_WORDS];
};

struct fast_words {
    const struct flow *flow;
    const flow_word *words;
    /* For each word: see durations.h. A change of code takes no time. */
    const uint64_t *increments;
    struct cell_step *steps; /* unless NULL, this gets an entry for each run that is taken */
    uint32_t count;
    struct lasting_steps *lasting; /* filled in, unless it is NULL */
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
