/*
 * Exceptions that land in code with a personality routine but no call-site table, such as LuaJIT's
 * interpreter. That code picks its landing pads as it runs, so the image cannot say which frame
 * catches. But the unwinder calls the routine once for each frame of such code that it reaches, so
 * counting those calls finds the frame.
 */
#pragma once

#include "daemon/replay/stack/state.h"

/* The slow path of personalities_concern(). */
bool personalities_must_see(const struct transfer *transfer);

/* Whether the branch could be a call of such a routine, or a landing. Few images have either. */
static inline bool personalities_concern(const struct transfer *transfer)
{
    const struct image *image = transfer->block->indirect ? place_image(&transfer->to) : NULL;
    return image && image->catch_ranges->len > 0 && personalities_must_see(transfer);
}

/*
 * Takes note of a branch that concerns these rules. Returns true if it was a landing, and the stack
 * has been unwound.
 */
bool personalities_branch(struct stack *stack, const struct transfer *transfer);
