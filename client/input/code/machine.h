/* What a recording says about the machine that it traced, for those who look for its code. */
#pragma once

#include <glib.h>

#include "client/lib/auxtrace.h"

#define KERNEL_PATH "[kernel.kallsyms]"
#define GUEST_KERNEL_PATH "[guest.kernel.kallsyms]"

enum {
    RECORDED_BUILD_ID_DIGITS = 40 /* a longer ID is cut, and a shorter one may be padded */
};

/* The pointers may be NULL, but for the table. */
struct traced_machine {
    const char *directory; /* that holds the recording */
    bool is_live;          /* its processes may be running here, now */
    const char *kernel_release;
    GHashTable *shared_paths; /* at which it had several files, as containers do */
    bool kernel_is_at_el2;
    bool timed;
    bool has_own_clock; /* positions are on a POSIX clock, and not on perf's */
    const struct auxtrace_clock *counter_clock;
};
