#include "client/input/code/downloads.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#define SECONDS(count) ((int64_t)(count)*G_USEC_PER_SEC)

enum {
    MAX_WORKERS = 8,
    /* Downloads are also paused if this many fail in a row, though the servers pass the check. */
    MAX_FAILURES_IN_A_ROW = 4,
    /*
     * The first three are how long a server may be silent about a file, a kernel and the check. The
     * user's timeout replaces them.
     */
    FILE_SECONDS = 90,
    KERNEL_SECONDS = DEBUGINFOD_LONGEST_SILENCE_SECONDS,
    CHECK_SECONDS = 30,
    SECONDS_BESIDE_A_SILENT_SERVER = 2,

    SECONDS_BEFORE_CHECK = 2,
    PAUSE_SECONDS = 600,
};

struct download_job {
    struct downloads *downloads;
    enum download_kind kind;
    char *build_id;
    char *name;
    void *user_data;
    int64_t timeout;
    int64_t began;
    int64_t last_progress;
    bool has_asked; /* it went to the servers, and was not answered from the cache */
    char *path;
};

/* The check has a thread of its own, as every worker may be waiting for a slow file. */
struct downloads {
    const struct input_options *options;
    pthread_t threads[MAX_WORKERS + 1];
    unsigned thread_count;

    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t changed;
    GQueue waiting;
    GQueue ended;
    GQueue warnings;
    unsigned running;
    bool is_closing;
    bool is_checking;
    bool has_delivered; /* a file has arrived since the last failed check */
    unsigned failures_in_a_row;
    int64_t last_answer; /* when a server last answered about a file */
    int64_t last_passed_check;
    int64_t paused_until;
    int64_t one_is_silent_until; /* until then, one of several servers counts as silent */
};

static void free_download(void *data)
{
    struct download_job *download = data;
    g_free(download->build_id);
    g_free(download->name);
    g_free(download->path);
    g_free(download);
}

struct downloads *downloads_new(const struct input_options *options)
{
    struct downloads *downloads = g_new0(struct downloads, 1);
    downloads->options = options;
    pthread_mutex_init(&downloads->lock, NULL);
    pthread_cond_init(&downloads->changed, NULL);
    return downloads;
}

void downloads_free(struct downloads *downloads)
{
    if (!downloads)
        return;
    pthread_mutex_lock(&downloads->lock);
    downloads->is_closing = true;
    pthread_cond_broadcast(&downloads->changed);
    pthread_mutex_unlock(&downloads->lock);
    for (unsigned i = 0; i < downloads->thread_count; i++)
        pthread_join(downloads->threads[i], NULL);
    g_queue_clear_full(&downloads->waiting, free_download);
    g_queue_clear_full(&downloads->ended, free_download);
    g_queue_clear_full(&downloads->warnings, g_free);
    pthread_cond_destroy(&downloads->changed);
    pthread_mutex_destroy(&downloads->lock);
    g_free(downloads);
}

static int64_t timeout_of(int seconds)
{
    int32_t chosen = debuginfod_chosen_timeout();
    return SECONDS(chosen > 0 ? chosen : seconds);
}

/* Call the static functions below with the lock held, unless they take it themselves. */

static bool is_paused(const struct downloads *downloads)
{
    return g_get_monotonic_time() < downloads->paused_until;
}

static bool is_one_silent(const struct downloads *downloads)
{
    return g_get_monotonic_time() < downloads->one_is_silent_until;
}

static const char *describe_failure(int cause)
{
    if (cause == ELIBACC)
        return "cannot load libdebuginfod.so.1";
    return cause == ECANCELED || cause == ETIME ? "it is too slow" : g_strerror(cause);
}

static void pause_downloads(struct downloads *downloads, int cause)
{
    if (!is_paused(downloads))
        g_queue_push_tail(&downloads->warnings,
                          g_strdup_printf("going on without debuginfod at %s: %s",
                                          debuginfod_servers(), describe_failure(cause)));
    downloads->paused_until =
        cause == ELIBACC ? INT64_MAX : g_get_monotonic_time() + SECONDS(PAUSE_SECONDS);
    downloads->failures_in_a_row = 0;
}

static void check_unless_answered_since(struct downloads *downloads, int64_t time)
{
    if (MAX(downloads->last_answer, downloads->last_passed_check) >= time ||
        downloads->is_checking || is_paused(downloads) || is_one_silent(downloads))
        return;
    downloads->is_checking = true;
    pthread_cond_broadcast(&downloads->changed);
}

static bool on_progress(bool has_new_bytes, void *user_data)
{
    struct download_job *download = user_data;
    struct downloads *downloads = download->downloads;
    int64_t now = g_get_monotonic_time();
    download->has_asked = true;
    if (has_new_bytes)
        download->last_progress = now;
    int64_t silence = now - download->last_progress;
    int64_t timeout = download->timeout;
    pthread_mutex_lock(&downloads->lock);
    if (silence >= SECONDS(SECONDS_BEFORE_CHECK))
        check_unless_answered_since(downloads, download->last_progress + SECONDS(1));
    if (is_paused(downloads) || is_one_silent(downloads))
        timeout = MIN(timeout, SECONDS(SECONDS_BESIDE_A_SILENT_SERVER));
    bool goes_on = silence < timeout && !downloads->is_closing;
    pthread_mutex_unlock(&downloads->lock);
    return goes_on;
}

/* Releases the lock during the query. Returns an errno, or 0. */
static int query(struct debuginfod **client, struct download_job *download)
{
    pthread_mutex_unlock(&download->downloads->lock);
    if (!*client)
        *client = debuginfod_new();
    download->began = download->last_progress = g_get_monotonic_time();
    int cause = *client ? debuginfod_query(*client, download->kind, download->build_id, on_progress,
                                           download, &download->path)
                        : ELIBACC;
    pthread_mutex_lock(&download->downloads->lock);
    return cause;
}

static bool is_answer(int cause)
{
    return cause == 0 || cause == ENOENT || cause == EFBIG;
}

static bool has_several_servers(void)
{
    g_autofree char *servers = g_strdup(debuginfod_servers());
    return strchr(g_strstrip(servers), ' ') != NULL;
}

/* The library waits for every server before it reports a miss, so one silent server delays all. */
static void stop_waiting_for_all(struct downloads *downloads)
{
    downloads->has_delivered = false;
    downloads->one_is_silent_until = g_get_monotonic_time() + SECONDS(PAUSE_SECONDS);
    g_queue_push_tail(&downloads->warnings,
                      g_strdup_printf("taking only prompt answers from debuginfod at %s: one of "
                                      "the servers does not answer",
                                      debuginfod_servers()));
}

static void check_servers(struct downloads *downloads, struct debuginfod **client)
{
    /* Use a new ID each time, so that no proxy can answer from its cache. */
    g_autofree char *random = g_uuid_string_random();
    g_autofree char *build_id = g_compute_checksum_for_string(G_CHECKSUM_SHA1, random, -1);
    struct download_job check = {downloads, DOWNLOAD_PROGRAM, build_id,
                                 .timeout = timeout_of(CHECK_SECONDS)};
    int cause = query(client, &check);
    g_free(check.path);
    debuginfod_forget_miss(check.kind, build_id);
    if (!is_answer(cause) && downloads->has_delivered && has_several_servers())
        stop_waiting_for_all(downloads);
    else if (is_answer(cause) || downloads->last_answer > check.began)
        downloads->last_passed_check = g_get_monotonic_time();
    else
        pause_downloads(downloads, cause);
}

static void *run_checks(void *user_data)
{
    struct downloads *downloads = user_data;
    struct debuginfod *client = NULL;
    debuginfod_isolate_thread();
    pthread_mutex_lock(&downloads->lock);
    while (!downloads->is_closing) {
        if (!downloads->is_checking) {
            pthread_cond_wait(&downloads->changed, &downloads->lock);
            continue;
        }
        check_servers(downloads, &client);
        downloads->is_checking = false;
        pthread_cond_broadcast(&downloads->changed);
    }
    pthread_mutex_unlock(&downloads->lock);
    debuginfod_free(client);
    return NULL;
}

/* Runs the check. If the servers pass it, the warning is about this file alone. */
static void note_failure(struct downloads *downloads, const struct download_job *download,
                         int cause)
{
    check_unless_answered_since(downloads, g_get_monotonic_time() - SECONDS(1));
    while (downloads->is_checking && !downloads->is_closing)
        pthread_cond_wait(&downloads->changed, &downloads->lock);
    if (is_paused(downloads) || is_one_silent(downloads))
        return;
    g_queue_push_tail(
        &downloads->warnings,
        g_strdup_printf("going on without %s%s from debuginfod: %s",
                        download->kind == DOWNLOAD_PROGRAM ? "" : "the debug file of ",
                        download->name, describe_failure(cause)));
    if (downloads->last_answer < download->began &&
        ++downloads->failures_in_a_row == MAX_FAILURES_IN_A_ROW)
        pause_downloads(downloads, cause);
}

static void fetch(struct downloads *downloads, struct debuginfod **client,
                  struct download_job *download)
{
    int cause = query(client, download);
    if (cause == ELIBACC) {
        pause_downloads(downloads, cause);
    } else if (!is_answer(cause)) {
        note_failure(downloads, download, cause);
    } else if (download->has_asked) {
        downloads->last_answer = g_get_monotonic_time();
        downloads->failures_in_a_row = 0;
        downloads->has_delivered |= cause == 0;
    }
}

static void *run_downloads(void *user_data)
{
    struct downloads *downloads = user_data;
    struct debuginfod *client = NULL;
    debuginfod_isolate_thread();
    pthread_mutex_lock(&downloads->lock);
    while (!downloads->is_closing) {
        struct download_job *download = g_queue_pop_head(&downloads->waiting);
        if (!download) {
            pthread_cond_wait(&downloads->changed, &downloads->lock);
            continue;
        }
        downloads->running++;
        if (!is_paused(downloads))
            fetch(downloads, &client, download);
        downloads->running--;
        g_queue_push_tail(&downloads->ended, download);
        pthread_cond_broadcast(&downloads->changed);
    }
    pthread_mutex_unlock(&downloads->lock);
    debuginfod_free(client);
    return NULL;
}

/*
 * Thread 0 runs the checks, and the others download. Returns 0, or an errno if no downloading
 * thread could be started.
 */
static int start_threads(struct downloads *downloads)
{
    unsigned workers = MIN(downloads->running + downloads->waiting.length + 1, MAX_WORKERS);
    for (; downloads->thread_count < workers + 1; downloads->thread_count++) {
        int cause =
            pthread_create(&downloads->threads[downloads->thread_count], NULL,
                           downloads->thread_count == 0 ? run_checks : run_downloads, downloads);
        if (cause != 0)
            return downloads->thread_count > 1 ? 0 : cause;
    }
    return 0;
}

static void unlock_and_warn(struct downloads *downloads)
{
    GQueue warnings = downloads->warnings;
    g_queue_init(&downloads->warnings);
    pthread_mutex_unlock(&downloads->lock);
    for (const GList *link = warnings.head; link; link = link->next)
        input_warn(downloads->options, "%s", (const char *)link->data);
    g_queue_clear_full(&warnings, g_free);
}

bool downloads_start(struct downloads *downloads, struct download_request request)
{
    if (!debuginfod_servers())
        return false;
    struct download_job *download = g_new(struct download_job, 1);
    *download = (struct download_job){
        .downloads = downloads,
        .kind = request.kind,
        .build_id = g_strdup(request.build_id),
        .name = g_strdup(request.name),
        .user_data = request.user_data,
        .timeout = timeout_of(request.is_kernel ? KERNEL_SECONDS : FILE_SECONDS),
        .path = debuginfod_cached(request.kind, request.build_id),
    };
    pthread_mutex_lock(&downloads->lock);
    int cause = download->path || is_paused(downloads) ? 0 : start_threads(downloads);
    if (cause != 0)
        pause_downloads(downloads, cause);
    bool has_ended = download->path || is_paused(downloads);
    g_queue_push_tail(has_ended ? &downloads->ended : &downloads->waiting, download);
    pthread_cond_broadcast(&downloads->changed);
    unlock_and_warn(downloads);
    return true;
}

void *downloads_take(struct downloads *downloads, int64_t deadline, char **path)
{
    struct timespec until = {deadline / G_USEC_PER_SEC, deadline % G_USEC_PER_SEC * 1000};
    pthread_mutex_lock(&downloads->lock);
    while (downloads->ended.length == 0 && g_get_monotonic_time() < deadline)
        pthread_cond_clockwait(&downloads->changed, &downloads->lock, CLOCK_MONOTONIC, &until);
    struct download_job *download = g_queue_pop_head(&downloads->ended);
    unlock_and_warn(downloads);
    if (!download)
        return NULL;
    void *user_data = download->user_data;
    *path = g_steal_pointer(&download->path);
    free_download(download);
    return user_data;
}
