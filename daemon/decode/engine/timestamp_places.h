/*
 * No run ends for a timestamp, since Linux writes one every ten instructions or so. This works out
 * where among the words that the run loop has added a timestamp lies.
 *
 * Both functions return places by decision, which are valid until the calling thread's next call.
 */
#pragma once

#include "daemon/decode/engine/batch.h"

/* Where the run loop paused, just after it had passed a timestamp. */
struct timestamp_pause {
    struct stamp_place place;
    uint32_t decisions_after; /* the timestamp */
};

/* `decisions` says how many of the batch's come before each timestamp, and each has a pause. */
const struct stamp_place *timestamp_places_find_paused(const struct flow_cursor *cursor,
                                                       const struct timestamp_pause *pauses,
                                                       const uint16_t *decisions, size_t count);

/* Where the run loop began. */
struct timestamp_origin {
    struct stamp_place place;
    uint32_t decisions;
};

/* A quicker way for many timestamps. It places every decision from the origin to `last`. */
const struct stamp_place *timestamp_places_find_all(const struct flow_cursor *cursor,
                                                    struct timestamp_origin origin, size_t last);
