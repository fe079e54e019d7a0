/*
 * Reads little-endian fields from untrusted bytes, which it borrows. A read past the end gives
 * zeros and sets `overrun`, which stays set. So a parser can read all its fields and then check
 * once.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const uint8_t *at;
    size_t left;
    bool overrun;
};

struct cursor cursor_over(const void *bytes, size_t size);

/* Splits off the first or the last `size` bytes. If there are too few, both cursors overrun. */
struct cursor cursor_take(struct cursor *cursor, uint64_t size);
struct cursor cursor_take_last(struct cursor *cursor, uint64_t size);

void cursor_skip(struct cursor *cursor, uint64_t size);
uint8_t cursor_u8(struct cursor *cursor);
uint16_t cursor_u16(struct cursor *cursor);
uint32_t cursor_u32(struct cursor *cursor);
int32_t cursor_i32(struct cursor *cursor);
uint64_t cursor_u64(struct cursor *cursor);

bool cursor_starts_with(struct cursor cursor, const char *magic);

/* All that is left, in hexadecimal, for the caller to g_free(). */
char *cursor_to_hex(struct cursor cursor);

/* A string that points into the bytes. If no NUL ends it, it is "" and the cursor overruns. */
const char *cursor_string(struct cursor *cursor);
