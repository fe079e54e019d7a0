/*
 * Keeps a thread's clock up with the stamps of its execution. There can be one for nearly every
 * block, so those that nobody is waiting for are passed over.
 */
#pragma once

#include "daemon/replay/follow_state.h"

struct time_cursor {
    const struct flow_stamp *stamp; /* that the clock was last set to */
    uint64_t base;                  /* the thread's instruction count, less the flow's */
    const struct flow_stamp *ahead; /* any of the execution's: a search may leap to it */
};

/* Starts a span now. */
void follow_time_set(struct follow_state *follow, struct clock_span span);

/* The span that begins at the stamp. */
static inline struct clock_span follow_time_span(const struct flow_stamp *stamp, bool is_measured)
{
    return (struct clock_span){stamp->time, stamp[1].time - stamp->time,
                               stamp[1].instructions - stamp->instructions, is_measured};
}

/* The slow path of follow_time_catch_up(). */
void follow_time_pass_stamps(struct follow_state *follow, struct time_cursor *cursor,
                             uint32_t words);

/* Takes the stamps up to the thread's last instruction, once this many words have begun. */
static inline void follow_time_catch_up(struct follow_state *follow, struct time_cursor *cursor,
                                        uint32_t words)
{
    if (cursor->stamp[1].words <= words)
        follow_time_pass_stamps(follow, cursor, words);
}

/* The index of the first word with a stamp that someone must see as it comes; at most `end`. */
uint32_t follow_time_find_awaited(const struct follow_state *follow,
                                  const struct time_cursor *cursor, uint32_t end);
