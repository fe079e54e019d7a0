/*
 * What Go's runtime does to a stack. It leaves a goroutine through mcall or morestack, and enters
 * one through gogo. The caller of gogo tells whether that is the same goroutine.
 *
 * A goroutine keeps its frames when its stack grows, when it borrows the thread's stack, and when
 * it goes on at once without the scheduler. One that comes out of the scheduler starts with an
 * empty stack that is not rooted: goroutines move between threads, and the trace does not say which
 * one this is. A new goroutine is rooted, and so is the scheduler itself.
 *
 * Unlike Go's own tracebacks, callchains show the compiler's wrappers, and lack the outermost
 * frame, in runtime.goexit.
 */
#pragma once

#include "daemon/image/go_roles.h"
#include "daemon/replay/stack/state.h"

/* The slow path of goroutines_concern(). */
bool goroutines_must_see(const struct transfer *transfer);

/* Whether the rules for Go must see the branch each time. */
static inline bool goroutines_concern(const struct transfer *transfer)
{
    return (symbol_go_role(transfer->from.symbol) > GO_OTHER ||
            symbol_go_role(transfer->to.symbol) > GO_OTHER) &&
           goroutines_must_see(transfer);
}

/* Takes a branch that concerns these rules. Returns false if the usual rules must take it too. */
bool goroutines_branch(struct stack *stack, const struct transfer *transfer, enum outcome *outcome);

/*
 * Whether the signal came from a call of a nil function, and its handler has had sigpanic called in
 * that function's place.
 */
bool goroutines_replace_call(const struct stack_frame *signal, const struct place *target);
