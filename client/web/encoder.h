/*
 * Makes pprof downloads on a thread of its own, one at a time, so that the loop goes on serving.
 * Only the loop's thread may call.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

#include "client/profile/pprof.h"

typedef struct encoder Encoder;

Encoder *encoder_new(struct event_base *base, GError **error);
/* Waits for the download in hand, and refuses those behind it. */
void encoder_free(Encoder *encoder);

/* Each sees that the request is answered. This one copies the text of GetProfile's reply. */
void encoder_add_reply(Encoder *encoder, struct evhttp_request *http, const char *reply,
                       struct pprof_options options);
/* For what was decoded between two surveys, which it keeps and which must not change. */
void encoder_add_interval(Encoder *encoder, struct evhttp_request *http, json_t *earlier,
                          json_t *later, struct pprof_options options);
