/*
 * All that a new pass needs in order to decode a span of history: the checkpoint before it, and the
 * trace from there on. Whoever has a start may use it from any thread, without a lock. It keeps its
 * store alive, and keeps the machine from forgetting what it needs.
 */
#pragma once

#include "daemon/pass/sequencer/checkpoint.h"

/* The times that an answer is about. Both ends are included. */
struct time_range {
    bool is_limited; /* if not, it is about all the trace, and the ends are 0 and POSITION_NEVER */
    int64_t from;
    int64_t to;
};

struct kept_chunk {
    struct store_item *item;
    int64_t late_before; /* as in struct queued_chunk */
};

struct start_stream {
    struct stream_input input;
    int64_t assumed_watermark;
};

struct pass_start {
    struct store_reader *reader;
    int64_t needed_from; /* the position from which it needs the machine */
    struct time_range range;
    bool was_cut;         /* less is held than was asked for */
    bool is_complete;     /* it has all the span's chunks; else more will come through the reader */
    guint streams_behind; /* how many may yet get trace for a span that counts as complete */

    struct checkpoint *checkpoint;
    bool is_at_origin; /* no trace came before the checkpoint */
    GPtrArray
        *threads;   /* of struct thread_checkpoint: all that there were, and not only the changed */
    GArray *chunks; /* of struct kept_chunk, in order within each stream */
    GArray *samples;        /* those that have been unwound since: see unwound_list_add() */
    GPtrArray *raw_samples; /* the store's items for the others */

    GArray *streams; /* of struct start_stream */
    struct input_state input;
    int64_t assumed_watermark;
};

/* Takes the reader, which may be NULL while something else keeps the store. Its lists are empty. */
struct pass_start *pass_start_new(struct store_reader *reader);

/* For a worker. It accepts NULL. */
void pass_start_free(struct pass_start *start);

/*
 * Whether a pass that ends at the time needs this chunk, if it has needed the one before. `is_last`
 * says whether it can then do without those that follow.
 */
bool chunk_is_needed(const struct chunk *chunk, const struct input_state *input, int64_t end,
                     bool *is_last);
