/*
 * A scope is the span of time and the CPUs that a pass is about. The thread is followed up to the
 * span without counting, and its graph then starts afresh. So the result is the same whether the
 * thread was replayed from its beginning or from a checkpoint.
 *
 * A block counts if its first instruction is within the scope. At the span's end the thread's stack
 * is kept, its open calls are cut short, and it takes no more steps.
 */
#pragma once

#include "daemon/replay/follow_state.h"

/* For a thread that has taken no step. It borrows the filter, of which times and CPUs matter. */
void follow_scope_set(struct follow_state *follow, const struct filter *filter);

/* The rest is only for a thread that has a scope. */

/* Call when the thread's CPU may have changed, or its time may have gone back. */
static inline void follow_scope_look_again(struct follow_state *follow)
{
    follow->scope.next_time = INT64_MIN;
}

/*
 * Call around each block that is near `next_time`. An exception is like a block of no instructions.
 * Either may end the thread.
 */
void follow_scope_before(struct follow_state *follow, uint32_t instructions);
void follow_scope_after(struct follow_state *follow, const struct block *block);

/* The thread has no more instructions within the span. */
void follow_scope_end(struct follow_state *follow);

/* What has run within the scope. */
struct flow_counts follow_scope_counts(const struct follow_state *follow);
