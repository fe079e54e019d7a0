/* Requests of Pyroscope's push.v1 API. Any thread may call. */
#pragma once

#include <jansson.h>

#include "client/profile/pprof/pprof.h"

#define PYROSCOPE_PUSH_PATH "/push.v1.PusherService/Push"
#define PYROSCOPE_TRUE_HOUR_LABEL "traced_hour"

/*
 * A new object of the labels that name a series, within Pyroscope's default limits. `status` is the
 * capture's, and `service` may be NULL. Sets *left_out to the number of labels that did not fit.
 */
json_t *pyroscope_labels(const json_t *status, json_t *tags, const char *service, size_t *left_out);

/*
 * Returns a new element for a request's "series". The same arguments always give the same element.
 * Sets *bytes to the size that Pyroscope counts against its rate limit.
 */
json_t *pyroscope_series(const struct profile *profile, struct pprof_options times, json_t *labels,
                         const char *id, int64_t *bytes);

/* The request, as JSON. */
GBytes *pyroscope_body(json_t *series);
