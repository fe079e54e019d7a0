/*
 * Hooked returns. Tracers and return probes replace a return address with that of a trampoline. The
 * function returns to the trampoline, which later goes on to the real address. The call's frame
 * stays until then, so code in the trampoline has the hooked function's callers. One trampoline can
 * lead to another, or to itself after tail calls.
 *
 * Trampolines go on in several ways. uftrace's calls C code and then jumps; it also takes a
 * longjmp. Those of the function graph tracer and of older kretprobes call C code and then return.
 * Those of newer kretprobes and of user return probes trap, and the exception returns to the real
 * address. BPF's run the function themselves, so that it returns to their middle.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/* Whether a return that matches no frame could enter a trampoline, judging by the code alone. */
bool hooks_may_enter(const struct transfer *transfer);

/* Whether a switch of stacks could be a longjmp into a trampoline, because setjmp was hooked. */
bool hooks_may_take_longjmp(const struct stack *stack, const struct place *target);

/*
 * Call when a return does not match the call in the top frame. If the return enters a trampoline,
 * marks that call as hooked and returns true.
 */
bool hooks_enter(struct stack *stack, const struct transfer *transfer);

/*
 * A trampoline that the kernel entered looks like a signal's handler. If it is going on to the real
 * return address, pops the hooked call and returns true.
 */
bool hooks_leave(struct stack *stack, const struct place *target);

/*
 * Call when an exception or a signal does not resume where it struck. If it was a probe's, pops the
 * frames that the probe has ended and returns true.
 */
bool hooks_end_probe(struct stack *stack, struct stack_frame *exception,
                     const struct place *target);
