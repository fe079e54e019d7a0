/*
 * Finds where KPTI's trampoline runs. No sideband maps it, and its address depends on the kernel's
 * version and configuration. But the kernel's own way back to user mode loads that address as a
 * constant, which this reads. Failing that, the flow writer's address cache learns it from the
 * trace. The trampoline's code can only come from a vmlinux with symbols. Workers only.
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
