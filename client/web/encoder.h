/*
 * Turns profiles into pprof downloads or into the page's call tree, and answers their requests. It
 * works on a thread of its own, one job at a time, so that the loop goes on serving. Only the event
 * loop's thread may call.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

#include "client/live/poll_result.h"
#include "client/profile/pprof/pprof.h"

struct encoder;

/* Jobs beyond `max_waiting` are refused, as each holds a whole profile. */
struct encoder *encoder_new(struct event_base *base, const char *thread_name, unsigned max_waiting,
                            GError **error);
/* Waits for the running job, and refuses the waiting ones. */
void encoder_free(struct encoder *encoder);

/* What is to be encoded. Nothing that it points to may change. */
struct encoder_job {
    struct evhttp_request *http;
    struct pprof_options options;
    /*
     * The source is either the text of a GetProfile reply, minus `earlier_reply` if that is given,
     */
    char *reply;
    char *earlier_reply;
    json_t *thread; /* if given, only trees that match all its members count */
    /* or what was decoded between two polls. */
    struct poll_result *earlier;
    struct poll_result *later;
    /*
     * If this is not 0, it is the number of `reply` in the reply cache, and the job makes the
     * page's tree.
     */
    unsigned page_number;
};

/* Takes ownership of what the job points to, and makes sure that its request is answered. */
void encoder_add(struct encoder *encoder, struct encoder_job job);

void encoder_job_clear(struct encoder_job *job);
