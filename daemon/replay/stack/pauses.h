/*
 * Which frames must still be there when a thread has run for a while without being seen.
 *
 * All stay after a pause that ends where it began, or where its exception returns to; in trace of
 * user mode alone, every exception is such a pause. All stay too when code that was entered by a
 * branch returns, though what that code calls back has a chain that ends at a hole. A pause that
 * ends elsewhere in the kernel keeps the user frames. One that ends anywhere else keeps nothing.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/* How a thread left the trace, for a pause or for another thread's turn. */
struct departure {
    enum {
        LEFT_IN_CODE,   /* between two instructions */
        LEFT_BY_BRANCH, /* `branch` says which, but not where to */
        LEFT_BY_EXCEPTION,
        LEFT_INTO_MISSING_CODE,
    } how;
    struct transfer branch;
    struct place next; /* where it would have gone on; its ip is 0 if the code does not say */
    bool moves_within_function; /* what runs unseen has no call or return */
    bool was_switched_out;
};

/* The thread is seen again at the target, and none of its trace has been lost meanwhile. */
enum outcome stack_resume(struct stack *stack, const struct departure *departure,
                          const struct place *target);

/* The code at the place is missing. If `hides_more`, other code may run unseen after it. */
void stack_enter_missing_code(struct stack *stack, const struct place *place, bool hides_more);
