/* Lists the threads of a view, busiest first. */
#pragma once

#include "client/top/view.h"

/* It borrows from the view. */
struct top_thread {
    const json_t *thread; /* the protocol's ThreadStatus */
    const char *capture;
    const char *place; /* the function that it is in */
    int64_t weight;    /* instructions, or nanoseconds */
};

/* A new array of struct top_thread, without those that ran nothing. */
GArray *top_threads_list(const struct view *view);
