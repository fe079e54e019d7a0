/*
 * Works out how much of the machine's past a pass still needs, so that its store can forget the
 * rest. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/sequencer.h"

struct retention_inputs {
    const struct store *store;
    const struct stream_queues *streams;
    const struct sequencer *sequencer;
    const struct pass_settings *settings;
    int64_t released_before; /* the highest answer so far */
};

/* The earliest position that trace still to be decoded or sequenced can be from. */
int64_t retention_needed_from(const struct retention_inputs *pass);
