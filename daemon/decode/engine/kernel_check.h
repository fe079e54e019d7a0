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
    bool has_met_kernel; /* code that has patch sites, or would have if its tables were known */
    bool is_in_doubt;

    /* The rest is private. */
    size_t checked_words;
    struct call_stack calls;
    const struct block *returning; /* the last block, if its return is yet to arrive */
};

/* Takes an image that privileged code has been found in. */
void kernel_check_image(struct kernel_check *check, const struct image *image);

/* Takes the flow's words up to `end`, which follow those that it has seen. */
void kernel_check_words(struct kernel_check *check, const struct flow *flow, size_t end,
                        bool are_privileged);

void kernel_check_gap(struct kernel_check *check, enum gap_reason reason, bool is_privileged);
