/* The queue of one trace unit. Guarded by its capture's lock, unless a field says otherwise. */
#pragma once

#include "daemon/decode/decoder.h"

/* From this byte of a chunk on, its bytes came from this far into the capture's input. */
struct input_mark {
    uint32_t byte;
    uint64_t offset;
};

enum chunk_state {
    CHUNK_RAW,
    CHUNK_DECODING,
    CHUNK_DECODED,
};

/* As much of a stream as one worker decodes at a time. */
struct chunk {
    /* These never change once it is queued. */
    struct stream *stream;
    const struct stream *drainer; /* whose CPU's buffer it came in, if that is framed; or NULL */
    struct trace_origin origin;
    size_t size;
    bool resumes; /* see struct decoder_input */
    bool goes_on;
    bool is_per_thread; /* its buffer follows one thread from CPU to CPU */
    bool lost_before;
    bool ends_buffer;
    size_t shed_bytes; /* that it stands for, having none; these grow until it is decoded */
    bool lost_after;
    GArray *marks;       /* of struct input_mark; never empty */
    int64_t late_before; /* replay may have gone on without its trace from before this position */

    enum chunk_state state;
    uint8_t *bytes;          /* until it is decoded */
    struct decoder *decoder; /* if the chunk before has handed one on */
    pthread_t worker;        /* that decodes it */
    struct flow *flow;
    guint next_slice; /* for the sequencer */
    unsigned holders; /* the stream's queue, and each step that has yet to replay its flow */
    GList link;
};

/* Where a run stands among those of all streams: see sequencer.h. */
struct order {
    uint64_t stamp;
    uint64_t offset;
    uint32_t stream; /* so that there are no ties, which timing would settle */
};

static inline bool order_precedes(struct order a, struct order b)
{
    if (a.stamp != b.stamp)
        return a.stamp < b.stamp;
    return a.offset != b.offset ? a.offset < b.offset : a.stream < b.stream;
}

/* What the sequencer remembers of a stream. */
struct stream_progress {
    struct order order;      /* of its last run */
    struct thread_view last; /* whose that was; or no thread */
    uint64_t last_stamp;     /* of the last slice that had one; or 0 */
    bool flowing;            /* no gap has followed it */
    bool has_switched;       /* `last` has since taken over, and has yet to run */
    uint64_t next_ip;        /* see struct flow_execution */
    int64_t last_dated;      /* likewise */
    bool has_gap;            /* `gap` has been reported since */
    struct flow_slice gap;
    bool losing; /* from `accounted` on, threads may have run here unseen */
    enum gap_reason loss_reason;
    int32_t loss_tid;        /* the only thread that it can have been, or NO_ID */
    bool loss_is_sinks;      /* the start of a buffer went, and with it any other unit's trace */
    uint64_t loss_began;     /* a count of the capture's runs */
    uint64_t last_execution; /* likewise */
    int64_t accounted;
    uint64_t general_losses; /* its own share of the capture's */
    uint32_t sink_group;     /* the same for streams that have been seen to share a sink */
};

struct stream {
    /* These never change. */
    uint32_t index;
    char *sink;
    struct unit unit;
    const struct decoder_type *decoder_type;

    GQueue chunks;           /* that the sequencer has not finished with */
    GList *first_raw;        /* among them, or NULL */
    guint chunks_ahead;      /* how many come before that one */
    struct decoder *decoder; /* for the next chunk to be queued, if the last handed one on */
    pthread_t last_worker;   /* to decode a chunk of it */
    bool is_receiving;       /* a buffer is in progress, and holds bytes of it from: */
    struct order receiving_order;
    int64_t watermark;
    int64_t assumed_watermark; /* the daemon has stopped waiting for its trace up to here */
    int64_t last_buffer;       /* position */
    uint64_t buffer_bytes;     /* that it had in that buffer, or has so far in the next */
    bool buffer_has_ended;
    struct stream_progress progress;
    struct flow_counts counts;
};

struct stream *stream_new(uint32_t index, const char *sink, const struct unit *unit,
                          bool opencsd_only);
void stream_free(struct stream *stream);

/* Takes the chunk. */
void stream_push(struct stream *stream, struct chunk *chunk);

/* The oldest chunk that could be decoded now, given sideband up to the watermark; or NULL. */
struct chunk *stream_next_decodable(const struct stream *stream, int64_t sideband_watermark);

/* Until which position its decoded trace is complete. */
int64_t stream_shown_through(const struct stream *stream);

/* Decoding a chunk is these three. The middle one needs no lock, and is work for a worker. */
void chunk_begin_decode(struct chunk *chunk);
void chunk_decode(struct chunk *chunk);
void chunk_end_decode(struct chunk *chunk);

uint64_t chunk_input_offset(const struct chunk *chunk, uint32_t byte);

void chunk_free(struct chunk *chunk);
