/*
 * Adds up what was decoded in some time, from readings of captures (poll_result.h). One thread at a
 * time may use an interval.
 */
#pragma once

#include <jansson.h>

#include "client/profile/raw_profile.h"

struct interval_settings {
    json_t *thread; /* if given, only trees that match all its members count. It is borrowed */
    bool keeps_ids; /* of threads. Then nothing may be subtracted */
};

struct interval;

struct interval *interval_new(struct interval_settings settings);
void interval_free(struct interval *interval);
typedef struct interval Interval;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Interval, interval_free)

/* Leaves out the trees that do not match all members of `thread`, which may be NULL. */
void interval_choose_threads(struct raw_profile *reading, json_t *thread);

/* What a whole reading repeats. It is zeroed if that is nothing. */
struct earlier_readings {
    const GPtrArray *packed; /* of GBytes, oldest first: see readings.h */
    bool had_other_parts;    /* so the result has no call sites or lines */
    bool lacked_time;        /* so the result has none */
};

/* Adds the reading, less the earlier ones. It changes the reading's trees. */
bool interval_add(struct interval *interval, struct raw_profile *reading,
                  struct earlier_readings earlier, GError **error);

/*
 * Frees the interval. If the filter has comms, only threads of those names are kept.
 *
 * The daemon merges threads some time after they exit, so single threads cannot be followed.
 * Without `keeps_ids`, the result has one or two threads for each pair of service and comm, with
 * meaningless IDs, and the threads of one service are adjacent.
 */
struct profile *interval_finish(struct interval *interval, const json_t *filter);
