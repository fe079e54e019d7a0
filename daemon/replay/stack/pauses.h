/*
 * Decides which frames are still valid after a thread has run for a while without being traced.
 *
 * All frames stay after a pause that ends where it began, or where its exception returns to. In
 * user-only trace, every exception is such a pause. All frames also stay when untraced code that
 * was entered by a branch returns, though any code that it calls back has a callchain that ends at
 * a hole. A pause that ends elsewhere in the kernel keeps the user frames. Any other pause keeps
 * nothing.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/* How a thread left the trace, for a pause or for another thread's turn. */
struct departure {
    enum {
        LEFT_IN_CODE,   /* between two instructions */
        LEFT_BY_BRANCH, /* by `branch`, whose target was not seen */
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

/*
 * The code at the place is missing. Normally that only adds a hole. If `hides_more` (see struct
 * flow_gap), the frames are forgotten instead, except that missing kernel code keeps the user
 * frames.
 */
void stack_enter_missing_code(struct stack *stack, const struct place *place, bool hides_more);
