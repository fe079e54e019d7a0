/*
 * An observer gets no records. It asks in advance that each replayer keep something for a later
 * query: the stack at one time, or the counts within some times and CPUs.
 */
#pragma once

#include "daemon/replay/sink/filter.h"

#define NO_OBSERVER 0

/* It never changes, so many replayers can share one. */
struct observer_request {
    uint64_t id;
    int64_t stacks_at;           /* NO_TIME if it wants counts */
    const struct filter *filter; /* for counts: only its times and CPUs matter here */
};

static inline bool observer_request_is_for_stacks(const struct observer_request *request)
{
    return request->stacks_at != NO_TIME;
}
