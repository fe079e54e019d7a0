/*
 * Downloads files by build ID in the background, several at once.
 *
 * A slow file should cost only that file, while a dead server should not delay every file in turn.
 * To tell the two apart when an answer is late, this also asks for a random build ID, which a
 * working server answers at once with "not found". That is called the check. If the servers fail
 * it, downloads are paused for ten minutes.
 */
#pragma once

#include "client/input/code/debuginfod.h"
#include "client/input/common/input_options.h"

/* Borrows the options. One thread makes all these calls, and the warnings are given on it. */
struct downloads;
struct downloads *downloads_new(const struct input_options *options);
/* Abandons the unfinished downloads, which may take a second. */
void downloads_free(struct downloads *downloads);

struct download_request {
    enum download_kind kind;
    const char *build_id;
    const char *name; /* for warnings */
    bool is_kernel;   /* a server may take minutes to unpack one */
    void *user_data;
};

/* Copies the strings. Returns false, and starts nothing, if there is no server to ask. */
bool downloads_start(struct downloads *downloads, struct download_request request);

/*
 * Waits until a download ends, or until a time of g_get_monotonic_time(). Returns its `user_data`,
 * or NULL at the deadline. `path` gets the file for the caller to free, or NULL if none came.
 */
void *downloads_take(struct downloads *downloads, int64_t deadline, char **path);
