/*
 * Turns profiles into pprof downloads or into the page's call tree, and answers their requests. It
 * works on a thread of its own, one job at a time, so that the loop goes on serving. Only the event
 * loop's thread may call.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <jansson.h>

#include "client/profile/pprof/pprof.h"
#include "client/web/page_history.h"

struct encoder;

/* Jobs beyond `max_waiting` are refused, as each holds a whole profile. */
struct encoder *encoder_new(struct event_base *base, const char *thread_name, unsigned max_waiting,
                            GError **error);
/* Waits for the running job, and refuses the waiting ones. */
void encoder_free(struct encoder *encoder);

/* A new, empty array for a job's `changes`. */
GArray *encoder_changes_new(void);

/*
 * Steals the capture's reading, if it has one. If that is whole, what `earlier` read is subtracted
 * from it. `earlier` may be NULL.
 */
void encoder_changes_take(GArray *changes, struct polled_capture *capture,
                          const struct polled_capture *earlier);

/* What is to be encoded. Nothing that it points to may change. */
struct encoder_job {
    struct evhttp_request *http;
    struct pprof_options options;

    /* The source is one of these three. */
    char *reply; /* of GetProfile */
    struct page_span *span;
    GArray *changes;

    json_t *thread; /* if given, only trees that match all its members count */
    json_t *filter; /* if given, its comms are applied to the changes */
    /*
     * If this is not 0, it is the number of the changes' poll, and the job makes the page's tree.
     */
    unsigned page_number;
};

/* Takes ownership of what the job points to, and makes sure that its request is answered. */
void encoder_add(struct encoder *encoder, struct encoder_job job);

void encoder_job_clear(struct encoder_job *job);
