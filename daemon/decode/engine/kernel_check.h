/*
 * Notices, at little cost, that flow through a kernel may have followed code which the kernel has
 * rewritten. A wrong path can fit the trace's decisions, but then a return seldom leads back to its
 * call. One worker at a time may use it.
 */
#pragma once

#include "daemon/decode/engine/call_stack.h"
#include "daemon/flow/flow.h"

/* It starts zeroed, for each flow. */
struct kernel_check {
    bool has_met_kernel; /* code with patch sites has run, or code that may have some */
    bool is_in_doubt;

    /* The rest is private. */
    size_t checked_words;
    struct call_stack calls; /* it has the exits of their words in place of addresses */
    flow_word returning;     /* the last word, if it ends in a return with no target yet; else 0 */
};

/* Call with each image in which privileged code is found. */
void kernel_check_image(struct kernel_check *check, const struct image *image);

/* Checks the flow's words from the last call's `end` up to this one's. */
void kernel_check_words(struct kernel_check *check, const struct flow *flow, size_t end,
                        bool are_privileged);

void kernel_check_gap(struct kernel_check *check, enum gap_reason reason, bool is_privileged);
