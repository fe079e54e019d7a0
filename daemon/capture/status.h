/* A capture's accounts, in the shapes of the interface file. */
#pragma once

#include "daemon/capture/capture.h"

/* A new CaptureStatus. It waits for the pass, so it is for a worker. */
json_t *capture_status(struct capture *capture);

/* The same for a clip that has not been decoded, from the setup that its capture would have. */
json_t *capture_status_of_nothing(const struct capture_setup *setup, struct capture_state state);

/* A copy of a status that lists only the streams and threads that the filter takes. */
json_t *capture_status_narrow(const json_t *status, const struct filter *filter);

/* A new Span. Any thread may call. */
json_t *capture_describe_span(struct time_range range, const struct capture_state *state);

/* About how many streams and threads that would list. Any thread may call. */
size_t capture_status_rows(struct capture *capture);

/* A new DroppedCapture. Any thread may call. */
json_t *capture_summary(struct capture *capture);
