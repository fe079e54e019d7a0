/*
 * An absence is the time between two executions of a thread. The sideband says where the thread
 * can have been meanwhile. That tells whether the second execution depends on trace that has not
 * come, and whether the thread's stack still holds. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/progress.h"

/* From the thread's last execution until a position. */
typedef struct absence {
    const struct stream_queues *streams;
    struct thread_progress before;
    const struct stream *stream; /* where the thread is at the end */
    int64_t until;
    struct itinerary itinerary;
    GArray *visits; /* of struct time_span */
} Absence;

struct absence absence_find(const struct progress *progress, const struct thread *thread,
                            const struct stream *stream, int64_t until);
void absence_clear(struct absence *absence);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Absence, absence_clear)

/* Whether the thread may have run on the stream's CPU after the position. */
bool absence_reaches(const struct absence *absence, const struct stream *stream, int64_t after);

/*
 * Whether the thread may have run unseen, and why: GAP_LATE or GAP_UNTRACED. `buffer` is the
 * position of the buffer that it comes back in.
 */
bool absence_hides_calls(const struct absence *absence, int64_t buffer, enum gap_reason *reason);
