/*
 * Which of a capture's jobs a worker takes next. It keeps work on the core whose cache has the
 * data: flow is ten times the size of its trace, and fetching it from another core can cost as much
 * as replaying it. The choice never changes a result. Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* Whether some track is ready, and no lossless subscriber is behind. */
bool priorities_can_replay(const struct capture *capture);

/* NULL if none is ready; or if the calling worker can decode, and all that are belong to others. */
struct thread_queue *priorities_next_queue(const struct capture *capture, bool can_decode);

/* NULL if no chunk can be decoded now. That does not depend on who asks. */
struct chunk *priorities_next_chunk(const struct capture *capture);
