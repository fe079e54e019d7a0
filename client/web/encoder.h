/*
 * Makes pprof downloads on a thread of its own, one at a time, so that the loop goes on serving.
 * Only the loop's thread may call.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

#include "client/live/poll_result.h"
#include "client/profile/pprof/pprof.h"

struct encoder;

struct encoder *encoder_new(struct event_base *base, GError **error);
/* Waits for the download in hand, and refuses those behind it. */
void encoder_free(struct encoder *encoder);

/* What is to be encoded. Its JSON must not change. */
struct encoder_job {
    struct evhttp_request *http;
    struct pprof_options options;
    /* Either the text of GetProfile's reply, less an earlier one if that is given; */
    char *reply;
    char *earlier_reply;
    json_t *thread; /* if given, only the trees that have all its members count */
    /* or what was decoded between two surveys. */
    struct poll_result *earlier;
    struct poll_result *later;
};

/* Takes what the job points to, and sees that its request is answered. */
void encoder_add(struct encoder *encoder, struct encoder_job job);

void encoder_job_clear(struct encoder_job *job);
