/* What the reader of each format of input provides. One thread at a time may use an input. */
#pragma once

#include "client/input/common/feed.h"

struct file;

/* An open input. Each format has a struct of its own, whose first member this is. */
struct input {
    const struct input_options *options;
    bool is_pipe;
    bool timed;                         /* its positions are times */
    const struct auxtrace_clock *clock; /* turns the trace's timestamps into positions; or NULL */
    uint64_t trace_bytes;               /* 0 if not known */
    uint32_t saved_version;             /* 0 unless it is a saved capture */
    char **labels;                      /* its own, as KEY=VALUE; or NULL */
    /* Sends everything, and leaves the capture open. */
    bool (*push)(struct input *input, struct feed *feed, GError **error);
    void (*destroy)(struct input *input);
};

/* Opens trace that was saved from a board without perf. */
struct board_reader {
    /* The path is that of the snapshot's snapshot.ini. */
    struct input *(*open_snapshot)(const char *path, const struct input_options *options,
                                   GError **error);
    /* Takes ownership of the file, which holds nothing but trace. */
    struct input *(*open_bare_dump)(struct file *file, const struct input_options *options,
                                    GError **error);
    bool (*looks_like_bare_dump)(struct file *file);
};

extern const struct board_reader board_reader_arm;
