/*
 * The loops that look at every byte of trace, in plain C and with vector instructions. The files
 * named host_ are for the processor that the daemon runs on, whatever was traced.
 * Any thread may call.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define FORMATTER_FRAME_SIZE 16
#define FORMATTER_FRAME_DATA_SIZE 15 /* at most */
#define FORMATTER_EVEN_BYTES 0x5555

/* A formatter frame in which some bytes are IDs. Those are the even ones with bit 0 set. */
struct frame_with_ids {
    uint16_t id_bytes; /* bit n is for byte n */
    uint16_t index;
};

struct simd_routines {
    const char *name;
    /*
     * Copies the first 15 bytes of each formatter frame to `data`, and sets bit 0 of the even ones
     * whose flag is set. It may write one byte more. It lists the formatter frames that have IDs in
     * `found`, which needs room for all, and returns how many it has listed.
     */
    size_t (*restore_frames)(const uint8_t *bytes, size_t count, uint8_t *data,
                             struct frame_with_ids *found);
    /* See etm4_find_sync(). */
    const uint8_t *(*find_sync)(const uint8_t *at, const uint8_t *end);
};

extern const struct simd_routines simd_plain;

/* Those that this processor can run: the fastest first, the plain ones last, and then NULL. */
const struct simd_routines *const *simd_choices(void);
