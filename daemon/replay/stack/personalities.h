/*
 * Code with a personality routine and no call-site table, such as LuaJIT's interpreter, picks its
 * landing pads as it runs. The unwinder calls the routine once for each frame of such code that it
 * reaches, so the count of those calls tells which frame it lands in.
 */
#pragma once

#include "daemon/replay/stack/stack.h"

bool personalities_must_see(const struct transfer *transfer);

/* Whether the branch could be a call of such a routine, or a landing. Few images have either. */
static inline bool personalities_concern(const struct transfer *transfer)
{
    const struct image *image = transfer->block->indirect ? place_image(&transfer->to) : NULL;
    return image && image->guarded_code->len > 0 && personalities_must_see(transfer);
}

/* Takes note of a branch that concerns them. True if it was a landing, and the stack is unwound. */
bool personalities_branch(struct stack *stack, const struct transfer *transfer);
