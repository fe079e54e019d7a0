/* Downloads files by build ID. libdebuginfod is slow to load, so that waits for the first need. */
#pragma once

#include "client/input/file.h"
#include "client/input/options.h"

/* Sets the environment that the library reads, so call it before any thread starts. NULL keeps
 * the servers of $DEBUGINFOD_URLS. */
void downloads_configure(const char *urls);

/* One thread. Borrows the options. */
typedef struct downloads Downloads;
Downloads *downloads_new(const struct input_options *options);
void downloads_free(Downloads *downloads);

enum download_kind {
    DOWNLOAD_PROGRAM,
    DOWNLOAD_DEBUG_FILE,
};

/* NULL if no server has it. A server that fails gets a warning, and is left alone for a while. */
File *downloads_get(Downloads *downloads, enum download_kind kind, const char *build_id);
