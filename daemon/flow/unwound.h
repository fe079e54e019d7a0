/* A thread's user-mode stack, as unwound from a stack sample. It never changes. */
#pragma once

#include "daemon/flow/flow.h"

struct unwound_frame {
    struct place place;
    /* The other fields are set only for a return address. */
    uint8_t call_size;
    bool is_sure;    /* no frame can be missing between this and the next inner one */
    uint64_t callee; /* the call's target; 0 if it is indirect */
};

/* Counted with g_atomic_rc_box. */
struct unwound {
    int64_t position;
    struct thread_view view;
    GArray *frames; /* the instruction, then return addresses outwards; never empty */
    bool rooted;    /* it reaches the thread's first function */
};

static inline void unwound_clear(void *unwound)
{
    g_array_unref(((struct unwound *)unwound)->frames);
}

static inline void unwound_release(struct unwound *unwound)
{
    g_atomic_rc_box_release_full(unwound, unwound_clear);
}
