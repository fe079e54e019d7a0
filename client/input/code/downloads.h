/*
 * Downloads files by build ID in the background, several at once. It tells a slow answer, which
 * costs only its file, from servers that are down, which are left alone for a while.
 */
#pragma once

#include "client/input/code/debuginfod.h"
#include "client/input/common/input_options.h"

/* One thread calls these, and gets the warnings. Borrows the options. */
struct downloads;
struct downloads *downloads_new(const struct input_options *options);
/* Abandons what has not come, which may take a second. */
void downloads_free(struct downloads *downloads);

struct download_request {
    enum download_kind kind;
    const char *build_id;
    const char *name; /* for warnings */
    bool is_kernel;   /* a server may take minutes to unpack one */
    void *owner;
};

/* Copies the strings. False, and nothing will come of it, if no server is to be asked. */
bool downloads_start(struct downloads *downloads, struct download_request request);

/*
 * Waits until a download ends, or until a time of g_get_monotonic_time(). Returns its owner, or
 * NULL. `path` gets the file for the caller to free, or NULL if none came.
 */
void *downloads_take(struct downloads *downloads, int64_t deadline, char **path);
