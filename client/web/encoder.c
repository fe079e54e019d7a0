#include "client/web/encoder.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/base/compress.h"
#include "client/live/interval.h"
#include "client/live/readings.h"
#include "client/profile/merger.h"
#include "client/web/page_tree.h"
#include "client/web/response.h"
#include "proto/wire.h"

struct encoding {
    struct encoder_job order; /* only the event loop may touch its request */
    GBytes *body;
    GError *error;
};

struct encoder {
    GQueue waiting;
    unsigned max_waiting;
    struct encoding *running_job; /* belongs to the thread until that is joined */
    const char *thread_name;
    GThread *thread;
    int done_fd;
    struct event *done;
};

struct change {
    char *reading;
    bool is_whole;
    GBytes *repeated; /* a packed reading, or NULL */
};

static void clear_change(void *pointer)
{
    struct change *change = pointer;
    g_free(change->reading);
    g_clear_pointer(&change->repeated, g_bytes_unref);
}

GArray *encoder_changes_new(void)
{
    GArray *changes = g_array_new(false, false, sizeof(struct change));
    g_array_set_clear_func(changes, clear_change);
    return changes;
}

void encoder_changes_take(GArray *changes, struct polled_capture *capture,
                          const struct polled_capture *earlier)
{
    if (!capture->reading)
        return;
    bool repeats = capture->is_whole && earlier && earlier->reading;
    struct change change = {g_steal_pointer(&capture->reading), capture->is_whole,
                            repeats ? compress_pack(earlier->reading) : NULL};
    g_array_append_val(changes, change);
}

static struct profile *add_up_changes(const struct encoder_job *job, GError **error)
{
    g_autoptr(Interval) interval = interval_new((struct interval_settings){0});
    for (guint i = 0; i < job->changes->len; i++) {
        const struct change *change = &g_array_index(job->changes, struct change, i);
        g_autoptr(RawProfile) reading = readings_parse(change->reading, error);
        g_autoptr(GPtrArray) repeated = g_ptr_array_new();
        if (change->repeated)
            g_ptr_array_add(repeated, change->repeated);
        if (!reading ||
            !interval_add(interval, reading, (struct earlier_readings){.packed = repeated}, error))
            return NULL;
    }
    return interval_finish(g_steal_pointer(&interval), job->filter);
}

static struct profile *profile_of(const struct encoder_job *job, GError **error)
{
    if (job->span)
        return page_span_add_up(job->span, job->thread, error);
    if (job->changes)
        return add_up_changes(job, error);
    struct reply reply = {.message = job->reply, .length = strlen(job->reply)};
    g_autoptr(GPtrArray) profiles = raw_profiles_from_reply(&reply, error);
    for (guint i = 0; profiles && i < profiles->len; i++)
        interval_choose_threads(profiles->pdata[i], job->thread);
    return profiles ? profile_merge_all(profiles, error) : NULL;
}

static GBytes *encode_pprof(const struct encoder_job *job, GError **error)
{
    g_autoptr(Profile) profile = profile_of(job, error);
    return profile ? pprof_encode(profile, &job->options) : NULL;
}

static void free_reading(void *reading)
{
    raw_profile_free(reading);
}

static GBytes *encode_page_tree(const struct encoder_job *job, GError **error)
{
    g_autoptr(GPtrArray) readings = g_ptr_array_new_with_free_func(free_reading);
    g_autoptr(json_t) whole_ids = json_array();
    for (guint i = 0; i < job->changes->len; i++) {
        const struct change *change = &g_array_index(job->changes, struct change, i);
        struct raw_profile *reading = readings_parse(change->reading, error);
        if (!reading)
            return NULL;
        g_ptr_array_add(readings, reading);
        if (change->is_whole)
            json_array_append_new(whole_ids, json_integer(reading->id));
    }
    return page_tree_encode(readings, job->page_number, whole_ids, error);
}

static void *encode(void *user_data)
{
    const struct encoder *encoder = user_data;
    struct encoding *job = encoder->running_job;
    job->body =
        (job->order.page_number ? encode_page_tree : encode_pprof)(&job->order, &job->error);
    eventfd_write(encoder->done_fd, 1);
    return NULL;
}

void encoder_job_clear(struct encoder_job *job)
{
    g_free(job->reply);
    g_clear_pointer(&job->span, page_span_free);
    g_clear_pointer(&job->changes, g_array_unref);
    json_decref(job->thread);
    json_decref(job->filter);
}

/* Frees the job. `refusal` is for one that was never started. */
static void conclude(struct encoding *job, const char *refusal)
{
    if (job->body) {
        if (!job->order.page_number)
            response_header(job->order.http, "Content-Disposition",
                            "attachment; filename=\"auxtrace.pb.gz\"");
        response_send(job->order.http,
                      job->order.page_number ? "application/json" : "application/octet-stream",
                      g_bytes_get_data(job->body, NULL), g_bytes_get_size(job->body));
        g_bytes_unref(job->body);
    } else if (job->error) {
        response_error(job->order.http, job->error);
        g_error_free(job->error);
    } else {
        response_text(job->order.http, HTTP_SERVUNAVAIL, refusal);
    }
    encoder_job_clear(&job->order);
    g_free(job);
}

static void start_next(struct encoder *encoder)
{
    while (!encoder->thread && (encoder->running_job = g_queue_pop_head(&encoder->waiting))) {
        encoder->thread = g_thread_try_new(encoder->thread_name, encode, encoder, NULL);
        if (!encoder->thread)
            conclude(encoder->running_job, "cannot start a thread");
    }
}

static void collect(struct encoder *encoder)
{
    g_thread_join(g_steal_pointer(&encoder->thread));
    conclude(encoder->running_job, NULL);
}

static void on_done(int fd, short events G_GNUC_UNUSED, void *encoder)
{
    if (eventfd_read(fd, &(eventfd_t){0}) != 0)
        return;
    collect(encoder);
    start_next(encoder);
}

struct encoder *encoder_new(struct event_base *base, const char *thread_name, unsigned max_waiting,
                            GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot make an event descriptor: %s", g_strerror(errno));
        return NULL;
    }
    struct encoder *encoder = g_new0(struct encoder, 1);
    encoder->thread_name = thread_name;
    encoder->max_waiting = max_waiting;
    encoder->done_fd = fd;
    encoder->done = event_new(base, fd, EV_READ | EV_PERSIST, on_done, encoder);
    event_add(encoder->done, NULL);
    return encoder;
}

void encoder_free(struct encoder *encoder)
{
    if (encoder->thread)
        collect(encoder);
    while (encoder->waiting.length > 0)
        conclude(g_queue_pop_head(&encoder->waiting), "auxtrace is stopping");
    event_free(encoder->done);
    close(encoder->done_fd);
    g_free(encoder);
}

void encoder_add(struct encoder *encoder, struct encoder_job job)
{
    struct encoding *kept = g_memdup2(&(struct encoding){.order = job}, sizeof *kept);
    if (encoder->waiting.length >= encoder->max_waiting)
        conclude(kept, "too many profiles are being downloaded");
    else
        g_queue_push_tail(&encoder->waiting, kept);
    start_next(encoder);
}
