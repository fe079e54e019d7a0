#include "client/web/encoder.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/live/interval.h"
#include "client/profile/builder.h"
#include "client/profile/column.h"
#include "client/web/response.h"
#include "proto/wire.h"

enum {
    /* Each holds a whole profile. */
    MAX_WAITING = 8
};

struct job {
    struct evhttp_request *http; /* the loop's alone */
    char *reply;                 /* or else the two surveys */
    json_t *earlier;
    json_t *later;
    struct pprof_options options;
    GBytes *pprof;
    GError *error;
};

struct encoder {
    GQueue waiting;
    struct job *in_hand; /* the thread's, until it is joined */
    GThread *thread;
    int done_fd;
    struct event *done;
};

static Profile *profile_of(struct job *job)
{
    if (!job->reply)
        return interval_between(job->earlier, job->later, &job->error);
    g_autoptr(json_t) parameters = column_parse_reply(job->reply, &job->error);
    return parameters ? profile_from_json(json_object_get(parameters, "profiles"), &job->error)
                      : NULL;
}

static void *encode(void *context)
{
    const Encoder *encoder = context;
    struct job *job = encoder->in_hand;
    g_autoptr(Profile) profile = profile_of(job);
    job->pprof = profile ? pprof_encode(profile, &job->options) : NULL;
    eventfd_write(encoder->done_fd, 1);
    return NULL;
}

/* Frees the job. `refusal` is for one that was never started. */
static void conclude(struct job *job, const char *refusal)
{
    if (job->pprof) {
        respond_header(job->http, "Content-Disposition", "attachment; filename=\"auxtrace.pb.gz\"");
        respond(job->http, "application/octet-stream", g_bytes_get_data(job->pprof, NULL),
                g_bytes_get_size(job->pprof));
        g_bytes_unref(job->pprof);
    } else if (job->error) {
        respond_error(job->http, job->error, NULL);
        g_error_free(job->error);
    } else {
        respond_text(job->http, HTTP_SERVUNAVAIL, refusal);
    }
    g_free(job->reply);
    json_decref(job->earlier);
    json_decref(job->later);
    g_free(job);
}

static void start_next(Encoder *encoder)
{
    while (!encoder->thread && (encoder->in_hand = g_queue_pop_head(&encoder->waiting))) {
        encoder->thread = g_thread_try_new("pprof", encode, encoder, NULL);
        if (!encoder->thread)
            conclude(encoder->in_hand, "cannot start a thread");
    }
}

static void collect(Encoder *encoder)
{
    g_thread_join(g_steal_pointer(&encoder->thread));
    conclude(encoder->in_hand, NULL);
}

static void on_done(int fd, short events G_GNUC_UNUSED, void *encoder)
{
    if (eventfd_read(fd, &(eventfd_t){0}) != 0)
        return;
    collect(encoder);
    start_next(encoder);
}

Encoder *encoder_new(struct event_base *base, GError **error)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        g_set_error(error, G_FILE_ERROR, g_file_error_from_errno(errno),
                    "cannot make an event descriptor: %s", g_strerror(errno));
        return NULL;
    }
    Encoder *encoder = g_new0(Encoder, 1);
    encoder->done_fd = fd;
    encoder->done = event_new(base, fd, EV_READ | EV_PERSIST, on_done, encoder);
    event_add(encoder->done, NULL);
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (encoder->thread)
        collect(encoder);
    while (encoder->waiting.length > 0)
        conclude(g_queue_pop_head(&encoder->waiting), "auxtrace is stopping");
    event_free(encoder->done);
    close(encoder->done_fd);
    g_free(encoder);
}

static void add(Encoder *encoder, struct job job)
{
    struct job *kept = g_memdup2(&job, sizeof job);
    if (encoder->waiting.length >= MAX_WAITING)
        conclude(kept, "too many profiles are being downloaded");
    else
        g_queue_push_tail(&encoder->waiting, kept);
    start_next(encoder);
}

void encoder_add_reply(Encoder *encoder, struct evhttp_request *http, const char *reply,
                       struct pprof_options options)
{
    add(encoder, (struct job){.http = http, .reply = g_strdup(reply), .options = options});
}

void encoder_add_interval(Encoder *encoder, struct evhttp_request *http, json_t *earlier,
                          json_t *later, struct pprof_options options)
{
    add(encoder, (struct job){.http = http,
                              .earlier = json_incref(earlier),
                              .later = json_incref(later),
                              .options = options});
}
