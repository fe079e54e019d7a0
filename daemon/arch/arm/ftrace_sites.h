/*
 * The calls that ftrace can put at the start of functions. They are found in the code, as their
 * table is freed after boot, and may be all zeros in a relocatable vmlinux. Workers only.
 */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/reservation.h"

/* Where ftrace's own code is, as linked; 0 for what the image lacks. */
struct ftrace_code {
    uint64_t caller;
    uint64_t regs_caller;
    uint64_t mcount;
    uint64_t call;       /* the instruction that calls the tracer */
    uint64_t graph_call; /* the one that leads to the graph tracer */
};

void ftrace_add_sites(const struct ftrace_code *ftrace, struct image *image,
                      struct reservation *reservation);
