/*
 * No run ends for a timestamp, since Linux writes one every ten instructions or so. This works out
 * where among the words that the run loop has added a timestamp lies, and sets the `instructions`
 * and `words` of its stamp.
 */
#pragma once

#include "daemon/decode/engine/batch.h"

enum {
    TIMESTAMP_PLACES_MAX_WORDS = 4096
};

/* Where the run loop paused, just after it had passed a timestamp. */
struct timestamp_pause {
    uint32_t words; /* these two are as in a stamp */
    uint32_t instructions;
    uint32_t decisions_after; /* the timestamp */
};

/* There is a pause for each counter. */
void timestamp_places_find_paused(const struct flow_cursor *cursor,
                                  const struct timestamp_pause *pauses, struct new_stamps stamps);

/* Where the run loop began. */
struct timestamp_origin {
    const flow_word *word;
    uint32_t instructions;
    uint32_t decisions;
};

/*
 * A quicker way for many. `decisions` says how many of the batch's come before each counter. The
 * loop may have added at most TIMESTAMP_PLACES_MAX_WORDS.
 */
void timestamp_places_find_all(const struct flow_cursor *cursor,
                               const struct timestamp_origin *origin, const uint16_t *decisions,
                               struct new_stamps stamps);
