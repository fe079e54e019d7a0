/*
 * The loops that look at every byte of trace, in plain C and with vector instructions.
 * Any thread may call.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct simd_routines {
    const char *name;
    /* See formatter_unpack_plain() and etm4_find_sync(). */
    size_t (*unpack_plain_frames)(const uint8_t *bytes, size_t count, uint8_t *data);
    const uint8_t *(*find_sync)(const uint8_t *at, const uint8_t *end);
};

extern const struct simd_routines simd_plain;

/* Those that this processor can run: the fastest first, the plain ones last, and then NULL. */
const struct simd_routines *const *simd_choices(void);
