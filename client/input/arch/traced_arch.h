/*
 * What the readers need to know about the architecture of the machine that was traced. A trace
 * format names its architecture: see perf/trace_format.h. Each implementation has a folder of its
 * own beside this file. All of it is constant, so any thread may call.
 */
#pragma once

#include "client/lib/auxtrace.h"

enum {
    TRACED_ARCH_MAX_NAMED_REGISTERS = 5
};

/* A thread's user registers, from one of perf's samples. */
struct sampled_registers {
    bool is_32_bit;
    uint64_t present;    /* a bit for each of perf's register numbers */
    uint64_t values[64]; /* by that number, and valid only where its bit is set */
};

struct traced_arch {
    const char *uname_64_bit; /* what `uname -m` prints under a 64-bit kernel */

    /* A kernel whose address was not recorded is taken to fill the memory from here up. */
    uint64_t kernel_start;
    /* The exception levels that tell a host's kernel from its guest's, where both are traced. */
    int host_level;
    int guest_level;

    /*
     * Puts the registers that the daemon unwinds with in `named`, and sets the sample's `mode` and
     * `register_count`. Returns false if perf did not sample them all.
     */
    bool (*name_registers)(const struct sampled_registers *sampled, struct auxtrace_register *named,
                           struct auxtrace_stack_sample *sample);

    /* The file under /sys that identifies this machine's CPU, to compare with a recording's ID. */
    const char *cpu_id_file;
    bool (*is_same_cpu_model)(const char *own_id, const char *recorded_id);

    /*
     * Whether an aligned 32-bit word of a running kernel's code may be a branch. A patch that
     * replaces one non-branch with another does not alter the flow, so the daemon is not told of
     * it.
     */
    bool (*may_branch)(uint32_t word);
};

extern const struct traced_arch traced_arch_arm;
