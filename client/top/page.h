/* Composes what top shows, as lines of text that are safe for a terminal. It has no state. */
#pragma once

#include "client/top/view.h"

#define PAGE_LACKS_TIME "--weight time needs timestamps, and the trace has none"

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
