/*
 * What Go's runtime does to a stack. It leaves a goroutine through mcall or morestack, and enters
 * one through gogo. Whoever calls gogo tells whether that is the same goroutine.
 */
#pragma once

#include "daemon/image/go_roles.h"
#include "daemon/replay/stack/stack.h"

bool goroutines_must_see(const struct transfer *transfer);

/* Whether the rules for Go must see the branch each time. */
static inline bool goroutines_concern(const struct transfer *transfer)
{
    return (symbol_go_role(transfer->from.symbol) > GO_OTHER ||
            symbol_go_role(transfer->to.symbol) > GO_OTHER) &&
           goroutines_must_see(transfer);
}

/* Takes a branch that concerns them. False if the usual rules still have to. */
bool goroutines_branch(struct stack *stack, const struct transfer *transfer, enum outcome *outcome);

/* Whether a signal's handler has had the target called in place of a function that is not there. */
bool goroutines_replace_call(const struct stack_frame *signal, const struct place *target);
