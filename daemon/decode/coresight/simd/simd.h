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

struct simd_routines {
    const char *name;
    /* See formatter_unpack_plain() and etm4_find_sync(). */
    size_t (*unpack_plain)(const uint8_t *bytes, size_t count, uint8_t *data);
    const uint8_t *(*find_sync)(const uint8_t *at, const uint8_t *end);
};

extern const struct simd_routines simd_plain;

/* Those that this processor can run: the fastest first, the plain ones last, and then NULL. */
const struct simd_routines *const *simd_choices(void);
