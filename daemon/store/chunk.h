/*
 * A stream is all the trace of one unit, and a chunk is a piece of a stream. Neither changes once
 * it is in the store, so any thread may read them.
 */
#pragma once

#include "daemon/decode/decoder.h"

struct stream {
    uint32_t index; /* among the store's streams */
    char *sink;
    int32_t trace_id; /* tells the streams of a sink apart; NO_ID if its protocol has none */
    struct unit unit;
    const struct decoder_type *decoder_type;
};

/* The chunk's bytes from `byte` on came from `offset` bytes into the store's input. */
struct input_mark {
    uint32_t byte;
    uint64_t offset;
};

/* As much of a stream as one worker decodes at a time. */
struct chunk {
    const struct stream *stream;
    struct trace_origin origin;
    uint64_t number;       /* in its stream, from 0 */
    uint64_t first_number; /* of the chunk that a decoder must start at, to get this one right */
    int64_t earliest;      /* the positions between which its trace ran, as far as is known */
    int64_t latest;

    uint8_t *bytes; /* from chunk_memory_new(), unless they are those of `owner` */
    GBytes *owner;
    size_t size;
    size_t capacity;
    GArray *marks; /* of struct input_mark; never empty */
    bool resumes;  /* for these three, see struct decoder_input */
    bool goes_on;
    uint64_t ending_timestamp;
    bool lost_before;
    bool lost_after;
    bool ends_buffer;
    bool is_per_thread; /* its buffer follows one thread from CPU to CPU */
    /* If its buffer held several streams, the stream of the CPU that read it out; else NULL. */
    const struct stream *drainer;
    int64_t watermark; /* its stream's, when it arrived */
    /* A chunk that found no room is kept without its bytes, so that the loss can be reported. */
    bool is_shed;
    size_t shed_bytes;

    atomic_uint shares; /* private */
};

void chunk_free(struct chunk *chunk);

/* Its bytes, without a copy. They may outlive the chunk's store. */
GBytes *chunk_share_bytes(const struct chunk *chunk);

/* The time of its first timestamp, if that can be read without decoding it; else its `earliest`. */
int64_t chunk_first_time(const struct chunk *chunk);

/* Drops its bytes. Only for a chunk that is not yet in the store. */
void chunk_shed(struct chunk *chunk);

/* How far into the store's input this byte of it was. */
uint64_t chunk_input_offset(const struct chunk *chunk, uint32_t byte);
