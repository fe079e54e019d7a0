/*
 * Finds where KPTI's trampoline runs. The address depends on the kernel's version and
 * configuration, but the kernel's way back to user mode spells it out. Workers only.
 */
#pragma once

#include "daemon/image/image.h"

/* As linked; 0 for what is not known. */
struct trampoline_symbols {
    uint64_t start;
    uint64_t end;
    uint64_t exit;
};

struct trampoline trampoline_find(const struct image *image,
                                  const struct trampoline_symbols *symbols);
