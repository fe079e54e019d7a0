/*
 * The first stage of a pass. Each stream has a queue of the chunks that the pass has read from its
 * store. A chunk is decoded where it stands in the queue, and leaves when the sequencer has dealt
 * out all its flow.
 *
 * Other files may read these structs, but only change the fields that are marked for them.
 * Hold the pass's lock, unless a call says otherwise.
 */
#pragma once

#include "daemon/pass/queues/counts.h"
#include "daemon/store/store.h"

/* One pass's decoding of a chunk. */
struct queued_chunk {
    const struct chunk *chunk;
    struct stream_queue *queue;
    /* Any of its trace from before this position came after the pass had gone on without it. */
    int64_t late_before;
    enum {
        CHUNK_RAW,
        CHUNK_DECODING,
        CHUNK_DECODED,
    } state;
    pthread_t worker; /* that decodes it */
    struct flow *flow;
    guint next_slice; /* the sequencer moves this on */

    struct store_item *item;
    size_t shed_bytes;       /* of the chunk, and of the shed ones that came straight after it */
    struct decoder *decoder; /* if the chunk before it has handed one on */
    unsigned holders;        /* its queue, and each step that has yet to replay its flow */
    GList link;
};

struct stream_queue {
    const struct stream *stream;
    struct stream_input input;
    int64_t assumed_watermark; /* of this stream alone: see stream_queues_assumed_for() */
    struct flow_counts counts;

    GQueue chunks;
    GList *first_raw;        /* among them, or NULL */
    guint chunks_ahead;      /* how many come before that one */
    struct decoder *decoder; /* for the next chunk to be queued, if the last handed one on */
    pthread_t last_worker;   /* to decode a chunk of it */

    /* The `number` and `first_number` of the chunk after the last that came. */
    uint64_t next_number;
    uint64_t next_first_number;
    bool has_all_chunks; /* that the pass needs; the pass sets this */
    bool has_ended;      /* even those that it has are not needed any more */
};

struct stream_queues {
    GPtrArray *queues;        /* by stream index */
    struct input_state input; /* as of the last chunk that was queued */
    /* The pass no longer waits for sideband or trace up to here, whatever the agent has said. */
    int64_t assumed_watermark;
    int64_t latest_assumed_watermark; /* of that one, and of any stream's own */

    uint64_t held_bytes;  /* of the chunks that have yet to be released */
    size_t flow_bytes;    /* of the same chunks */
    uint64_t added_bytes; /* of all the chunks that have been queued */
    uint64_t dealt_bytes; /* of those that have left their queues */
    uint64_t decoded_bytes;
    uint64_t skipped_bytes;
    struct pass_counts *counts;
    bool keeps_history; /* so that accounts for a chunk once it is released; the pass sets this */
};

void stream_queues_init(struct stream_queues *streams, struct pass_counts *counts);
void stream_queues_clear(struct stream_queues *streams);

/* Takes over how far a stream's input has got, and adds a queue if the stream is the next new one.
 */
struct stream_queue *stream_queues_set_stream(struct stream_queues *streams, guint index,
                                              const struct stream_input *input);

/* A new chunk's `late_before`. `dealt_through` is the latest position that the sequencer has dealt.
 */
int64_t stream_queues_late_before(const struct stream_queues *streams, const struct chunk *chunk,
                                  int64_t dealt_through);

/* Retains the item. */
void stream_queues_add(struct stream_queues *streams, struct store_item *item, int64_t late_before);

/* For a chunk that is not to be decoded. */
void stream_queues_skip(struct stream_queues *streams, const struct chunk *chunk);

/* Ends the stream, and drops its chunks. Call it again while one of them is being decoded. */
void stream_queues_end(struct stream_queues *streams, struct stream_queue *queue);

/* Stops waiting for everything up to the position, or only for one stream's trace. */
void stream_queues_assume_watermarks(struct stream_queues *streams, int64_t position);
void stream_queues_assume_watermark(struct stream_queues *streams, struct stream_queue *queue,
                                    int64_t position);

bool stream_queues_are_empty(const struct stream_queues *streams);

static inline guint stream_queues_count(const struct stream_queues *streams)
{
    return streams->queues->len;
}

static inline struct stream_queue *stream_queues_at(const struct stream_queues *streams,
                                                    guint index)
{
    return streams->queues->pdata[index];
}

/* The trace that has come, and that the pass has not finished with. */
static inline uint64_t stream_queues_bytes(const struct stream_queues *streams)
{
    return streams->held_bytes + streams->input.unsplit_bytes;
}

/* No sideband up to here is still awaited. */
static inline int64_t stream_queues_sideband_through(const struct stream_queues *streams)
{
    return MAX(streams->input.sideband_watermark, streams->assumed_watermark);
}

/* The pass has stopped waiting for this stream's trace up to here. */
static inline int64_t stream_queues_assumed_for(const struct stream_queues *streams,
                                                const struct stream_queue *queue)
{
    return MAX(streams->assumed_watermark, queue->assumed_watermark);
}

/* NULL if it is empty. */
static inline struct queued_chunk *stream_queue_head(const struct stream_queue *queue)
{
    return queue->chunks.head ? queue->chunks.head->data : NULL;
}

/* The position up to which the stream's decoded trace is complete. */
int64_t stream_queue_shown_through(const struct stream_queue *queue);

/* The stream's oldest chunk that could be decoded now, or NULL. */
struct queued_chunk *stream_queues_next_decodable(const struct stream_queues *streams,
                                                  const struct stream_queue *queue);

/* Decoding a chunk takes these three. The middle one does the work, and needs no lock. */
void queued_chunk_begin_decode(struct queued_chunk *queued);
void queued_chunk_decode(struct queued_chunk *queued);
void stream_queues_end_decode(struct stream_queues *streams, struct queued_chunk *queued);

/* Takes the first chunk, which must be decoded, off its queue. */
void stream_queues_pop(struct stream_queues *streams, struct stream_queue *queue);

/* A decoded chunk's flow stays for as long as someone holds the chunk. */
void queued_chunk_hold(struct queued_chunk *queued);
void stream_queues_release(struct stream_queues *streams, struct queued_chunk *queued);
