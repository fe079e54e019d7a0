#include "client/web/encoder.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/live/interval.h"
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

static bool is_chosen(const struct raw_tree *tree, json_t *thread)
{
    g_autoptr(json_t) own =
        json_pack("{so so so ss? ss?}", "pid", wire_id(tree->pid), "tid", wire_id(tree->tid), "cpu",
                  wire_id(tree->cpu), "comm", tree->comm, "service", tree->service);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(thread, key, value) {
        if (!json_equal(value, json_object_get(own, key) ?: json_null()))
            return false;
    }
    return true;
}

static GPtrArray *read_profiles(const char *text, json_t *thread, GError **error)
{
    struct reply reply = {.message = text, .length = strlen(text)};
    GPtrArray *profiles = raw_profiles_from_reply(&reply, false, NULL, error);
    for (guint i = 0; profiles && thread && i < profiles->len; i++) {
        struct raw_profile *profile = profiles->pdata[i];
        size_t kept = 0;
        for (size_t j = 0; j < profile->tree_count; j++) {
            if (is_chosen(&profile->trees[j], thread))
                profile->trees[kept++] = profile->trees[j];
        }
        profile->tree_count = kept;
    }
    return profiles;
}

/* A reply has no statuses, but a profile's name and ID are enough to match two replies up. */
static struct poll_result *read_as_poll(const char *text, json_t *thread, GError **error)
{
    g_autoptr(GPtrArray) profiles = read_profiles(text, thread, error);
    struct poll_result *result = profiles ? poll_result_new() : NULL;
    while (profiles && profiles->len > 0) {
        struct raw_profile *profile = g_ptr_array_steal_index(profiles, 0);
        json_t *status =
            json_pack("{sI ss?}", "id", (json_int_t)profile->id, "capture", profile->capture);
        struct polled_capture *capture =
            polled_capture_new((struct polled_capture){.status = status, .profile = profile});
        poll_result_add(result, capture);
        polled_capture_release(capture);
    }
    return result;
}

static struct profile *profile_of(const struct encoder_job *job, GError **error)
{
    if (!job->reply)
        return interval_between(job->earlier, job->later, error);
    if (!job->earlier_reply) {
        g_autoptr(GPtrArray) profiles = read_profiles(job->reply, job->thread, error);
        return profiles ? profile_merge_all(profiles, error) : NULL;
    }
    g_autoptr(PollResult) later = read_as_poll(job->reply, job->thread, error);
    g_autoptr(PollResult) earlier =
        later ? read_as_poll(job->earlier_reply, job->thread, error) : NULL;
    return earlier ? interval_between(earlier, later, error) : NULL;
}

static GBytes *encode_pprof(const struct encoder_job *job, GError **error)
{
    g_autoptr(Profile) profile = profile_of(job, error);
    return profile ? pprof_encode(profile, &job->options) : NULL;
}

static GBytes *encode_page_tree(const struct encoder_job *job, GError **error)
{
    g_autoptr(GPtrArray) profiles = read_profiles(job->reply, NULL, error);
    return profiles ? page_tree_encode(profiles, job->page_number, error) : NULL;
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
    g_free(job->earlier_reply);
    json_decref(job->thread);
    poll_result_release(job->earlier);
    poll_result_release(job->later);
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
