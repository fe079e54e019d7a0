/* How an input is to be read, and where its code is to be found. Constant once it is open. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The options that describe a board's trace, as the user typed them. Each may be NULL. */
struct board_options {
    char **programs; /* FILE or FILE@ADDRESS */
    char *core;
    char **registers; /* lists of NAME=VALUE */
    char *format;     /* raw, framed or dstream */
    char *trace_id;
};

static inline bool board_describes_unit(const struct board_options *board)
{
    return board->core || board->registers || board->format || board->trace_id;
}

/* The strings and `interrupted` may be NULL. An input borrows all of this for its whole life. */
struct input_options {
    const char *symfs;
    const char *vmlinux;
    const char *guest_vmlinux;
    const char *kcore;
    const char *kallsyms;
    const char *buildid_dir;
    const char *save_code; /* a directory that gets a copy of each image */
    struct board_options board;
    bool ignore_timestamps;
    bool trust_timestamps;
    bool keeps_only;
    bool wants_dwarf;       /* so a debug file is worth a download */
    bool daemon_is_private; /* the daemon was started by -i, so results must not depend on timing */
    bool is_from_this_machine; /* we ran perf, so the recording need not prove it */
    /* Once this is set, a pipe is read for only a little longer. */
    const _Atomic bool *interrupted;
    /* These are called on the thread that opens or pushes the input. */
    void (*warn)(const char *message, void *user_data);
    void (*progress)(uint64_t sent_bytes, uint64_t total_bytes, void *user_data);
    void *user_data;
};

void input_warn(const struct input_options *options, const char *format, ...) G_GNUC_PRINTF(2, 3);
