/*
 * Spans of a thread's life, such as its stays on CPUs: a dated array of spans that do not overlap.
 * The machine that owns it does the locking.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct time_span {
    int64_t from;
    int64_t until; /* included */
    int32_t cpu;
};

/* NULL if there is none. */
struct time_span *spans_last(GArray *spans);

/*
 * Appends the span, merged with any that end after it begins. Returns the change in their number.
 */
int64_t spans_add(GArray **spans, struct time_span span);

/* Whether any overlap [from, until]. They are appended to `found`, unless that is NULL. */
bool spans_find(GArray *spans, int64_t from, int64_t until, GArray *found);

/* May drop spans that ended before the position, but never the last. Returns how many. */
guint spans_forget(GArray *spans, int64_t position);
