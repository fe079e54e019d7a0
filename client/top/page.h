/* Composes what top shows, as lines of text that are safe for a terminal. It has no state. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

#include "client/live/poll_result.h"
#include "client/profile/function_tree.h"

enum order {
    ORDER_SELF,
    ORDER_TOTAL,
    ORDER_CALLS,
    ORDER_COUNT,
};

/* All is borrowed. */
struct view {
    const struct poll_result *polled;  /* of the captures that are shown */
    const struct poll_result *earlier; /* the poll before it, or at first the same one */
    double seconds;                    /* between the two */
    const json_t *stacks;
    const struct function_tree *tree;
    const char *trouble; /* why the figures are old, or NULL */
    bool recent;         /* the tree is of the last interval alone */
    bool is_overdue;     /* the daemon is taking long to answer */
    bool is_filtered;
    bool paused;
    bool has_keys;
    enum order order;
};

enum style {
    STYLE_PLAIN,
    STYLE_TITLE,
    STYLE_HEADING,
    STYLE_WARNING,
    STYLE_HINT,
};

struct line {
    enum style style;
    char *text;
};

/* A new array of struct line. They can be too wide, and on a tiny screen too many. */
GArray *page_compose(const struct view *view, int columns, int rows);
