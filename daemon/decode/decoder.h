/*
 * Turns the chunks of one unit's trace into flow. A decoder needs nothing but the bytes and the
 * machine, so any number can work at once. One worker at a time may use each.
 *
 * A protocol supplies each type of decoder, as a struct decoder_type. struct decoder wraps one, and
 * adds two kinds of retry. It decodes a chunk again if the wrong code was assumed for a reused
 * address. And if a type cannot follow a kernel that has patched itself, it uses that type's
 * fallback.
 */
#pragma once

#include "daemon/decode/protocol.h"
#include "daemon/flow/flow.h"
#include "daemon/flow/origin.h"

struct flow_writer;

/* `state` is whatever create() returned. */
struct decoder_type {
    const char *name;
    /* Set if creating one is costly. A stream then keeps one, and decodes its chunks in turn. */
    bool one_per_stream;
    /* It borrows the writer, for as long as it lives. */
    void *(*create)(const struct unit *unit, struct flow_writer *writer);
    void (*destroy)(void *state);
    /* Forgets all that the trace has said. It is also called before the first chunk. */
    void (*reset)(void *state);
    /* The writer has been started. See struct decoder_input for `goes_on`. */
    void (*decode)(void *state, const uint8_t *bytes, size_t size, bool goes_on);
    /*
     * NULL for a type that can try the forms of a patch site. Otherwise it returns a type that can,
     * or NULL. That type's flow is used for chunks in which a kernel differs from its image.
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
    bool resumes;              /* these bytes continue those of this decoder's last call */
    bool goes_on;              /* the next call's bytes will continue these */
    uint64_t ending_timestamp; /* the trace's next, if that says when these ended; else 0 */
};

/* It never fails: what cannot be decoded becomes gaps. The caller owns the flow. */
struct flow *decoder_run(struct decoder *decoder, const struct decoder_input *input);
