/*
 * A sink takes one thread's records from replay. It says what it wants in a request, and replay
 * makes nothing else for it. What becomes of the records is the sink's own business: it may write
 * them to a client, collect them, or watch for one.
 *
 * To make a sink, put this struct first in one of your own. Give it to replayer_attach(), which
 * borrows it until replayer_detach(). All calls come from the thread that replays, so a sink needs
 * no lock. (CoreSight's trace sinks, which the store deals with, are another thing.)
 */
#pragma once

#include "daemon/replay/sink/filter.h"
#include "daemon/replay/sink/record.h"
#include "proto/itrace.h"

/* It never changes, so the sinks of many threads can share one. Every sink gets gaps. */
struct sink_request {
    /*
     * Sinks with the same ID, attached one after the other, are one consumer: the period of samples
     * runs on from one to the next.
     */
    uint64_t id;
    struct itrace itrace;
    bool calls;
    int64_t shortest_call; /* in nanoseconds; no record is made of a shorter one */
    bool call_chains;      /* see `shortest_with_chain` */
    bool waits;
    bool crashes;
    struct filter filter;
    /* The functions whose entries it wants, in place of those of `filter`; or NULL. */
    const struct filter *entries;
};

struct sink {
    const struct sink_request *request;
    void (*put)(struct sink *sink, const struct record *record);

    /* If the request has `call_chains`, a call that is at least this long gets its callchain. */
    int64_t shortest_with_chain;

    /* Back-pressure. The sink sets these before it is attached, or within put(). */
    bool wants_pause; /* replayer_step() is to stop soon: after at most 512 more runs */
    /*
     * While this is set, records are only counted, and not made. When the same consumer is next
     * attached and is not dropping, its first record is a gap that says how many it missed.
     */
    bool is_dropping;
    enum gap_reason drop_reason; /* GAP_OVERLOAD or GAP_SLOW_SUBSCRIBER */

    uint64_t dropped; /* replay adds to this, and the sink may reset it */
};
