/*
 * Calls libdebuginfod, and looks in its cache. The library is slow to load, so it is loaded only
 * when a query needs it. downloads.h decides when to ask, and for how long.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Sets the environment that the library reads, so call this before any thread starts. NULL keeps
 * the servers of $DEBUGINFOD_URLS. Any thread may call the other functions.
 */
void debuginfod_configure(const char *urls);

enum {
    DEBUGINFOD_LONGEST_SILENCE_SECONDS = 600 /* the library's timeout, unless the user chose one */
};

/* The servers, with spaces between them; NULL if there is none. */
const char *debuginfod_servers(void);

/* The user's $DEBUGINFOD_TIMEOUT in seconds: 0 if it was not set, and INT32_MAX for no timeout. */
int32_t debuginfod_chosen_timeout(void);

enum download_kind {
    DOWNLOAD_PROGRAM,
    DOWNLOAD_DEBUG_FILE,
};

/* The path of an earlier download, for the caller to free; or NULL. */
char *debuginfod_cached(enum download_kind kind, const char *build_id);

/* Removes the cache's record that no server had this file. */
void debuginfod_forget_miss(enum download_kind kind, const char *build_id);

/*
 * A thread that will make queries must call this first. From then on, it shares no file descriptor
 * with other threads but the three standard ones.
 */
void debuginfod_isolate_thread(void);

/*
 * A client of the library, which keeps connections open between queries. Only the thread that made
 * it may use it.
 */
struct debuginfod;

/* NULL if the library cannot be loaded. */
struct debuginfod *debuginfod_new(void);
void debuginfod_free(struct debuginfod *debuginfod);

/* The library calls this at least once a second during a query. It returns false to give up. */
typedef bool (*debuginfod_watcher)(bool has_new_bytes, void *user_data);

/*
 * Blocks. Returns 0 and a path for the caller to free; or else ENOENT if no server has the file,
 * ECANCELED if the watcher gave up, or another errno.
 */
int debuginfod_query(struct debuginfod *debuginfod, enum download_kind kind, const char *build_id,
                     debuginfod_watcher watcher, void *user_data, char **path);
