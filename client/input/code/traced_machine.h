/* What a recording says about the machine that it traced, for the files that look for its code. */
#pragma once

#include <glib.h>

#include "client/input/arch/traced_arch.h"

#define KERNEL_PATH "[kernel.kallsyms]"
#define GUEST_KERNEL_PATH "[guest.kernel.kallsyms]"

enum {
    RECORDED_BUILD_ID_DIGITS = 40 /* a longer ID is cut, and a shorter one may be padded */
};

/* What tells the traced machine from others. What the recording does not say is NULL or 0. */
struct recorded_host {
    char *name;
    char *architecture;
    char *cpu_id;
    char *kernel_build_id;
    uint64_t memory_kib;
    int64_t file_time; /* when the recording's file was last written, in seconds since 1970 */
};

/*
 * `directory`, `kernel_release` and `counter_clock` may be NULL. It borrows all that it points to.
 */
struct traced_machine {
    const struct traced_arch *arch;
    const char *directory; /* that holds the recording */
    bool is_live;          /* its processes may be running here, now */
    const char *kernel_release;
    const struct recorded_host *host;
    const int64_t *latest_position; /* of the records that have been read */
    GHashTable *shared_paths;       /* paths that had several files, as in containers */
    bool kernel_is_hypervisor;
    bool timed;
    bool has_own_clock; /* positions are on a POSIX clock, and not on perf's */
    const struct auxtrace_clock *counter_clock;
};
