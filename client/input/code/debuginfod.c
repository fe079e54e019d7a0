#include "client/input/code/debuginfod.h"

#include <elfutils/debuginfod.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/base/shared_library.h"

struct debuginfod {
    debuginfod_client *client;
    __typeof__(debuginfod_find_executable) *find[2];
    __typeof__(debuginfod_end) *end;
};

static int32_t chosen_timeout;

/* The library's callback has no user data, so each thread keeps its query here. */
static _Thread_local struct current_query {
    debuginfod_watcher watcher;
    void *user_data;
    long calls;
    long received;
    bool is_given_up;
} query;

void debuginfod_configure(const char *urls)
{
    if (urls)
        g_setenv(DEBUGINFOD_URLS_ENV_VAR, urls, true);
    const char *timeout = g_getenv(DEBUGINFOD_TIMEOUT_ENV_VAR);
    if (timeout) {
        int64_t seconds = g_ascii_strtoll(timeout, NULL, 10);
        chosen_timeout = seconds > 0 ? (int32_t)MIN(seconds, INT32_MAX) : INT32_MAX;
    } else {
        g_autofree char *longest = g_strdup_printf("%d", DEBUGINFOD_LONGEST_SILENCE_SECONDS);
        g_setenv(DEBUGINFOD_TIMEOUT_ENV_VAR, longest, true);
    }
    g_setenv(DEBUGINFOD_RETRY_LIMIT_ENV_VAR, "0", false);
}

const char *debuginfod_servers(void)
{
    const char *urls = g_getenv(DEBUGINFOD_URLS_ENV_VAR);
    return urls && urls[strspn(urls, " ")] != '\0' ? urls : NULL;
}

int32_t debuginfod_chosen_timeout(void)
{
    return chosen_timeout;
}

/* The library has no call that only looks in its cache. See debuginfod-client-config(7). */
static char *cache_directory(void)
{
    const char *chosen = g_getenv(DEBUGINFOD_CACHE_PATH_ENV_VAR);
    if (chosen && *chosen)
        return g_strdup(chosen);
    const char *home = g_getenv("HOME");
    g_autofree char *old = g_build_filename(home ? home : "/", ".debuginfod_client_cache", NULL);
    if (g_file_test(old, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&old);
    const char *caches = g_getenv("XDG_CACHE_HOME");
    return caches && *caches
               ? g_build_filename(caches, "debuginfod_client", NULL)
               : g_build_filename(home ? home : "/", ".cache", "debuginfod_client", NULL);
}

/* Returns the size of the entry, or -1 if there is none. An empty entry records a miss. */
static off_t find_entry(enum download_kind kind, const char *build_id, char **path)
{
    g_autofree char *cache = cache_directory();
    *path = g_build_filename(cache, build_id, kind == DOWNLOAD_PROGRAM ? "executable" : "debuginfo",
                             NULL);
    struct stat status;
    return stat(*path, &status) == 0 ? status.st_size : -1;
}

char *debuginfod_cached(enum download_kind kind, const char *build_id)
{
    g_autofree char *path = NULL;
    return find_entry(kind, build_id, &path) > 0 ? g_steal_pointer(&path) : NULL;
}

void debuginfod_forget_miss(enum download_kind kind, const char *build_id)
{
    g_autofree char *path = NULL;
    if (find_entry(kind, build_id, &path) != 0)
        return;
    g_autofree char *directory = g_path_get_dirname(path);
    unlink(path);
    rmdir(directory);
}

static int on_progress(debuginfod_client *client, long received, long total)
{
    (void)client;
    /*
     * Until a server answers, `received` counts these calls and not bytes. A server may give no
     * total.
     */
    bool counts_bytes = received > ++query.calls || total > 0;
    bool has_new_bytes = counts_bytes && received != query.received;
    query.received = received;
    query.is_given_up = query.is_given_up || !query.watcher(has_new_bytes, query.user_data);
    return query.is_given_up;
}

static void load(struct debuginfod *debuginfod)
{
    __typeof__(debuginfod_begin) *begin = NULL;
    __typeof__(debuginfod_set_progressfn) *watch = NULL;
    const struct shared_library_function functions[] = {
        {"debuginfod_begin", &begin},
        {"debuginfod_set_progressfn", &watch},
        {"debuginfod_find_executable", &debuginfod->find[DOWNLOAD_PROGRAM]},
        {"debuginfod_find_debuginfo", &debuginfod->find[DOWNLOAD_DEBUG_FILE]},
        {"debuginfod_end", &debuginfod->end},
    };
    if (shared_library_load(DEBUGINFOD_SONAME, functions, G_N_ELEMENTS(functions), NULL))
        debuginfod->client = begin();
    if (debuginfod->client)
        watch(debuginfod->client, on_progress);
}

/*
 * Version 0.188 of the library closes a descriptor twice in each query. In between, another thread
 * could be given that number, and would lose its file. Before Linux 5.9 this call has no effect.
 */
void debuginfod_isolate_thread(void)
{
    close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE);
}

struct debuginfod *debuginfod_new(void)
{
    /* Older versions of the library set up curl, and make the cache, with no lock. */
    static pthread_mutex_t setting_up = PTHREAD_MUTEX_INITIALIZER;
    g_autofree char *cache = cache_directory();
    g_mkdir_with_parents(cache, S_IRWXU);
    g_autofree struct debuginfod *debuginfod = g_new0(struct debuginfod, 1);
    pthread_mutex_lock(&setting_up);
    load(debuginfod);
    pthread_mutex_unlock(&setting_up);
    return debuginfod->client ? g_steal_pointer(&debuginfod) : NULL;
}

void debuginfod_free(struct debuginfod *debuginfod)
{
    if (debuginfod)
        debuginfod->end(debuginfod->client);
    g_free(debuginfod);
}

int debuginfod_query(struct debuginfod *debuginfod, enum download_kind kind, const char *build_id,
                     debuginfod_watcher watcher, void *user_data, char **path)
{
    query = (struct current_query){.watcher = watcher, .user_data = user_data};
    int result =
        debuginfod->find[kind](debuginfod->client, (const unsigned char *)build_id, 0, path);
    if (result >= 0) {
        close(result);
        return 0;
    }
    if (!query.is_given_up)
        return -result;
    debuginfod_forget_miss(kind, build_id); /* the library records giving up as a miss */
    return ECANCELED;
}
