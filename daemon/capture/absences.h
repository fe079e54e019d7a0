/*
 * What a thread can have done between two of its runs, by the sideband. It tells whether a run
 * depends on trace that has not come, and whether the thread's stack still holds.
 * Hold the capture's lock.
 */
#pragma once

#include "daemon/capture/internal.h"

/* From the track's last run until a position. It is valid until the capture's next one is made. */
struct absence {
    const struct thread_queue *queue;
    const struct stream *stream; /* where the thread is at the end */
    int64_t until;
    struct itinerary itinerary;
    const GArray *visits;
};

struct absence absence_of(struct capture *capture, const struct thread_queue *queue,
                          const struct stream *stream, int64_t until);

/* Whether the thread may have run on the stream's CPU after the position. */
bool absence_reaches(const struct absence *absence, const struct stream *stream, int64_t after);

/*
 * Whether the thread may have run unseen, and why: GAP_LATE or GAP_UNTRACED. `buffer` is the
 * position of the buffer that it comes back in.
 */
bool absence_hides_calls(const struct capture *capture, const struct absence *absence,
                         int64_t buffer, enum gap_reason *reason);
