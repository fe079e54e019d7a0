/*
 * Turns the chunks of one unit's trace into flow. A decoder needs nothing but the bytes and the
 * machine, so any number can work at once. One worker at a time may use each.
 *
 * A protocol supplies the types of decoder. This file adds what they all need: it decodes a chunk
 * again if it guessed wrongly which code was mapped, or if only another type can follow a kernel.
 */
#pragma once

#include "daemon/decode/protocol.h"
#include "daemon/flow/flow.h"
#include "daemon/flow/origin.h"

struct flow_writer;

/* `state` is whatever create() returned. */
struct decoder_type {
    const char *name;
    /* Making one is costly, so a stream keeps one, and decodes its chunks in turn. */
    bool one_per_stream;
    /* It borrows the writer, for as long as it lives. */
    void *(*create)(const struct unit *unit, struct flow_writer *writer);
    void (*destroy)(void *state);
    /* Forgets all that the trace has said. It is also called before the first chunk. */
    void (*reset)(void *state);
    /* The writer has been started. See struct decoder_input for `goes_on`. */
    void (*decode)(void *state, const uint8_t *bytes, size_t size, bool goes_on);
    /*
     * For a type that cannot try the forms of a patch site; else NULL. Returns one that can, or
     * NULL. Where a kernel is not as its image has it, the flow is that one's.
     */
    const struct decoder_type *(*choose_fallback)(const struct unit *unit);
};

struct decoder;

struct decoder *decoder_new(const struct decoder_type *type, const struct unit *unit);
void decoder_free(struct decoder *decoder);

struct decoder_input {
    struct trace_origin origin;
    const uint8_t *bytes;
    size_t size;
    bool resumes; /* the bytes follow on from this decoder's last */
    bool goes_on; /* and its next will follow on from these */
};

/* It never fails: what cannot be decoded becomes gaps. The caller owns the flow. */
struct flow *decoder_run(struct decoder *decoder, const struct decoder_input *input);
