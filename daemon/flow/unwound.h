/* A thread's user-mode stack, as unwound from a stack sample. It never changes. */
#pragma once

#include "daemon/base/arrays.h"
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
    g_clear_pointer(&((struct unwound *)unwound)->frames, g_array_unref);
}

static inline void unwound_release(struct unwound *unwound)
{
    g_atomic_rc_box_release_full(unwound, unwound_clear);
}

/* These are for an array of references, which is NULL while it is empty. */

static inline void unwound_list_add(GArray **list, struct unwound *unwound)
{
    array_add_all(list, &(void *){g_atomic_rc_box_acquire(unwound)}, 1, sizeof(void *));
}

static inline void unwound_list_add_queue(GArray **list, const GQueue *queue)
{
    for (const GList *link = queue->head; link; link = link->next)
        unwound_list_add(list, link->data);
}

static inline void unwound_list_clear(GArray **list)
{
    ARRAY_FOR_EACH(struct unwound *, unwound, *list)
        unwound_release(*unwound);
    g_clear_pointer(list, g_array_unref);
}
