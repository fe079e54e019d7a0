/* What top knows at one moment, and how the user wants it shown. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

#include "client/top/top_sums.h"

enum sort_key {
    SORT_SELF,
    SORT_TOTAL,
    SORT_CALLS,
    SORT_COUNT,
};

/* All is borrowed. */
struct view {
    const struct poll_result *polled;  /* of the captures that are shown */
    const struct poll_result *earlier; /* the poll before it, or at first the same one */
    double seconds;                    /* between the two */
    const json_t *stacks;
    const struct top_sums *sums;
    const char *trouble; /* why the figures are old, or NULL */
    bool recent;         /* only the last interval counts */
    bool is_overdue;     /* the daemon is taking long to answer */
    bool weighs_time;
    bool is_filtered;
    bool paused;
    bool has_keys;
    enum sort_key order;
};
