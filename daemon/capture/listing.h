/* What every answer about a capture's threads is made of. Any thread may call. */
#pragma once

#include "daemon/capture/internal.h"

/* The tracks that have executed something or been sampled, by tid. Hold the capture's lock. */
GPtrArray *listing_queues(const struct capture *capture);

/* The track's newest. */
struct thread_names listing_names(const struct capture *capture, const struct thread_queue *queue);

/* NULL if the name is. */
const char *listing_text(const struct name *name);

/* These return new values. An ID below 0 is null. */
json_t *listing_id(int64_t id);
json_t *listing_thread(const struct thread *thread, struct thread_names names);
