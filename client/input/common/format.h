/* What the reader of each input format provides. One thread at a time may use an input. */
#pragma once

#include "client/input/common/feed.h"

/* The first member of each format's own structure. */
struct input {
    const struct input_options *options;
    bool is_pipe;
    bool timed;
    const struct auxtrace_clock *clock; /* or NULL */
    uint64_t trace_bytes;               /* 0 if not known */
    /* Sends everything, and leaves the capture open. */
    bool (*push)(struct input *input, struct feed *feed, GError **error);
    void (*destroy)(struct input *input);
};
