#include "client/input/code/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <string.h>

/* The library would wait 90 seconds, and three times over, while a live perf loses trace. */
#define DEFAULT_TIMEOUT_SECONDS "5"

enum {
    SECONDS_LEFT_ALONE = 600
};

struct downloads {
    const struct input_options *options;
    debuginfod_client *client; /* NULL until the library is loaded */
    __typeof__(debuginfod_find_executable) *find[2];
    __typeof__(debuginfod_end) *end;
    int64_t resume_at;
};

/* The download of this thread. The library's own timeout does not cover connecting. */
static _Thread_local struct {
    int64_t patience;
    int64_t last_news;
    long received;
    bool has_stalled;
} transfer;

void downloads_configure(const char *urls)
{
    if (urls)
        g_setenv(DEBUGINFOD_URLS_ENV_VAR, urls, true);
    g_setenv(DEBUGINFOD_TIMEOUT_ENV_VAR, DEFAULT_TIMEOUT_SECONDS, false);
    g_setenv(DEBUGINFOD_RETRY_LIMIT_ENV_VAR, "0", false);
}

Downloads *downloads_new(const struct input_options *options)
{
    Downloads *downloads = g_new0(Downloads, 1);
    downloads->options = options;
    const char *urls = g_getenv(DEBUGINFOD_URLS_ENV_VAR);
    if (!urls || urls[strspn(urls, " ")] == '\0')
        downloads->resume_at = INT64_MAX;
    return downloads;
}

void downloads_free(Downloads *downloads)
{
    if (downloads && downloads->client)
        downloads->end(downloads->client);
    g_free(downloads);
}

static int on_progress(debuginfod_client *client, long received, long total)
{
    (void)client;
    int64_t now = g_get_monotonic_time();
    /* Before a server answers, the first number counts the library's own waits. */
    if (total > 0 && received != transfer.received)
        transfer.last_news = now;
    transfer.received = received;
    transfer.has_stalled = transfer.patience > 0 && now - transfer.last_news > transfer.patience;
    return transfer.has_stalled;
}

static bool load(Downloads *downloads)
{
    void *library = dlopen(DEBUGINFOD_SONAME, RTLD_LAZY | RTLD_NODELETE);
    if (!library)
        return false;
    __typeof__(debuginfod_begin) *begin = dlsym(library, "debuginfod_begin");
    __typeof__(debuginfod_set_progressfn) *watch = dlsym(library, "debuginfod_set_progressfn");
    downloads->find[DOWNLOAD_PROGRAM] = dlsym(library, "debuginfod_find_executable");
    downloads->find[DOWNLOAD_DEBUG_FILE] = dlsym(library, "debuginfod_find_debuginfo");
    downloads->end = dlsym(library, "debuginfod_end");
    if (begin && watch && downloads->find[0] && downloads->find[1] && downloads->end)
        downloads->client = begin();
    if (downloads->client)
        watch(downloads->client, on_progress);
    dlclose(library);
    return downloads->client != NULL;
}

static void begin_transfer(void)
{
    const char *timeout = g_getenv(DEBUGINFOD_TIMEOUT_ENV_VAR);
    int64_t seconds = timeout ? g_ascii_strtoll(timeout, NULL, 10) : 0;
    transfer.patience = CLAMP(seconds, 0, INT32_MAX) * G_USEC_PER_SEC;
    transfer.last_news = g_get_monotonic_time();
    transfer.received = 0;
    transfer.has_stalled = false;
}

File *downloads_get(Downloads *downloads, enum download_kind kind, const char *build_id)
{
    if (g_get_monotonic_time() < downloads->resume_at)
        return NULL;
    if (!downloads->client && !load(downloads)) {
        input_warn(downloads->options, "not asking debuginfod: cannot load " DEBUGINFOD_SONAME);
        downloads->resume_at = INT64_MAX;
        return NULL;
    }
    begin_transfer();
    char *path = NULL;
    int result =
        downloads->find[kind](downloads->client, (const unsigned char *)build_id, 0, &path);
    File *file = result >= 0 ? file_adopt(result, path) : NULL;
    free(path);
    if (file || (result == -ENOENT && !transfer.has_stalled) || result == -EFBIG)
        return file;
    input_warn(downloads->options, "going on without debuginfod at %s: %s",
               g_getenv(DEBUGINFOD_URLS_ENV_VAR),
               transfer.has_stalled || result == -ETIME ? "it is too slow" : g_strerror(-result));
    downloads->resume_at = g_get_monotonic_time() + (int64_t)SECONDS_LEFT_ALONE * G_USEC_PER_SEC;
    return NULL;
}
