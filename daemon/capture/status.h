/* A capture's accounts, in the shapes of the interface file. */
#pragma once

#include "daemon/capture/capture.h"

/* A new CaptureStatus. `filter` may be NULL. It waits for the pass, so it is for a worker. */
json_t *capture_status(struct capture *capture, const struct filter *filter);

/* About how many streams and threads that would list. Any thread may call. */
size_t capture_status_rows(struct capture *capture);

/* A new DroppedCapture. Any thread may call. */
json_t *capture_summary(struct capture *capture);
