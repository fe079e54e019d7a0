/*
 * Workers read images without a lock, so a pass releases images only while it stands still, with no
 * job in hand and no report. Hold the pass's lock, which the calls that wait let go of meanwhile.
 */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/pass/image_release.h"

/* Only its own functions change it. */
struct standstill {
    struct mutex *lock;
    pthread_cond_t changed;
    bool is_on; /* no job or report may begin */
    unsigned jobs;
    bool is_overdue;       /* a report was in the way */
    bool is_for_image;     /* an image has found no room, and nothing has been released since */
    uint64_t seen_changes; /* as in struct image_pressure, at the last try */
};

void standstill_init(struct standstill *standstill, struct mutex *lock);
void standstill_clear(struct standstill *standstill);

void standstill_wait_for_end(struct standstill *standstill);

/* The first waits for any standstill to end. */
void standstill_begin_job(struct standstill *standstill);
void standstill_end_job(struct standstill *standstill);

/* Whether images are due to be released, and something has changed since the last try. */
bool standstill_is_worth_trying(const struct standstill *standstill, const struct machine *machine);

struct release_chance {
    struct release_setup setup; /* `for_image` stays in force until some image has gone */
    bool is_allowed;
    bool has_reports;
    const char *log_name; /* or NULL */
};

/*
 * Releases images, if that is called for and can be done now. No standstill may be on. Returns
 * whether any went.
 */
bool standstill_release_images(struct standstill *standstill, struct release_chance chance);
