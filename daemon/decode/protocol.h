/*
 * A protocol: all that the daemon knows of one family of trace formats.
 *
 * Shared code never looks at a packet or a trace unit's register. It asks the unit's protocol. Each
 * one is a folder beside this file, and has a row in the table of protocol.c. Its decoders parse
 * packets, and leave following the code and writing flow to the engine folder.
 *
 * The functions here are called once for each unit, buffer or chunk. Any thread may call.
 */
#pragma once

#include "daemon/decode/deframer.h"

struct decoder_type;
struct protocol;

enum {
    UNIT_CONFIG_BYTES = 64,
    /* A cut is where one chunk ends and the next begins. A protocol may read this far past one. */
    PROTOCOL_CUT_LOOKAHEAD = 128,
};

/* A trace unit, which writes the trace of one CPU. It is a plain value, and may be copied. */
struct unit {
    const struct protocol *protocol;
    int32_t cpu;                       /* or NO_ID */
    uint8_t config[UNIT_CONFIG_BYTES]; /* only the protocol can read it */
};

/* What an agent says of a unit, as Unit in the interface file. */
struct unit_description {
    unsigned format;    /* an index in the protocol's `formats` */
    unsigned core_kind; /* and in its `core_kinds` */
    /* Returns 0 for a register that is absent. If it is required, the unit will be refused. */
    uint64_t (*read_register)(void *user_data, const char *name, bool is_required);
    void *user_data;
};

struct protocol {
    /* The choices for a Unit's `protocol` and `profile`. Each list ends with NULL. */
    const char *const *formats;
    const char *const *core_kinds;

    /* Fills in the unit's `config`. */
    void (*configure)(struct unit *unit, const struct unit_description *description);
    const char *(*format_of)(const struct unit *unit);
    /* The opposite of configure(). It sets `format` and `core_kind`, and lists the registers. */
    void (*describe)(const struct unit *unit, struct unit_description *description,
                     void (*add_register)(void *user_data, const char *name, uint64_t value));
    bool (*has_timestamps)(const struct unit *unit);
    /* Whether it leaves out the addresses of returns that it can predict. */
    bool (*has_return_stack)(const struct unit *unit);

    /* The first place from `at` on where a fresh decoder can take over exactly, or NULL. */
    const uint8_t *(*find_cut)(const struct unit *unit, const uint8_t *at, const uint8_t *end);
    /*
     * The first timestamp after a cut, which says when the trace before it ended; or 0 if none
     * comes soon and without a pause. Only if `may_run` can more code come before it.
     */
    uint64_t (*timestamp_at_cut)(const struct unit *unit, const uint8_t *cut, bool may_run);
    /* The first timestamp that can be read from these bytes, whatever precedes it; or 0. */
    uint64_t (*first_timestamp)(const struct unit *unit, const uint8_t *at, const uint8_t *end);

    /* The reference decoder is somebody else's library, which ours is tested against. */
    const struct decoder_type *(*choose_decoder)(const struct unit *unit, bool wants_reference);

    /* NULL if units never share a buffer. Then they have no trace IDs. */
    const struct deframer_type *deframer;
};

extern const struct protocol coresight_protocol;

/* The formats of all protocols, ending with NULL. */
const char *const *protocol_all_formats(void);

/*
 * Takes an index into protocol_all_formats(), and returns that format's protocol. Changes *format
 * to an index into the protocol's own `formats`.
 */
const struct protocol *protocol_of_format(unsigned *format);

/* The highest trace ID that any protocol has. */
int32_t protocol_max_trace_id(void);

/* The deframer of the unit's protocol. If the unit is NULL or that has none, the first there is. */
const struct deframer_type *protocol_choose_deframer(const struct unit *unit);
