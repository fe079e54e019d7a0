/*
 * Turns a stream's bytes into flow. A decoder needs nothing but the bytes and the machine, so any
 * number can run at once. One worker at a time may use each.
 */
#pragma once

#include "daemon/decode/flow_writer.h"
#include "daemon/decode/unit.h"

struct decoder;

struct decoder_type {
    const char *name;
    /* Making one is costly, so a stream keeps one, and decodes its chunks in turn. */
    bool one_per_stream;
    struct decoder *(*create)(const struct unit *unit);
    void (*destroy)(struct decoder *decoder);
    void (*reset)(struct decoder *decoder);
    void (*decode)(struct decoder *decoder, const uint8_t *bytes, size_t size, bool goes_on);
};

/* Each type's own state starts with this. */
struct decoder {
    const struct decoder_type *type;
    struct unit unit;
    struct flow_writer writer;
    struct decoder *fallback; /* see decoder_run(); or NULL */
    bool fallback_leads;
};

extern const struct decoder_type etm4_decoder_type;
extern const struct decoder_type opencsd_decoder_type;

const struct decoder_type *decoder_choose(const struct unit *unit, bool opencsd_only);

struct decoder *decoder_new(const struct decoder_type *type, const struct unit *unit);
void decoder_free(struct decoder *decoder);

struct decoder_input {
    struct trace_origin origin;
    const uint8_t *bytes;
    size_t size;
    bool resumes; /* the bytes follow on from this decoder's last */
    bool goes_on; /* and its next will follow on from these */
};

/*
 * Never fails: what cannot be decoded becomes gaps. The caller owns the flow. OpenCSD cannot try
 * the forms of a patch site, so where a kernel departs from its image the flow is a native
 * deputy's.
 */
struct flow *decoder_run(struct decoder *decoder, const struct decoder_input *input);

/* The first place from `at` on where a fresh decoder can take over exactly, or NULL. */
const uint8_t *decoder_find_cut(const struct unit *unit, const uint8_t *at, const uint8_t *end);

/* How far past a cut decoder_find_cut() needs to see. */
#define DECODER_CUT_LOOKAHEAD 128
