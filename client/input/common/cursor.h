/*
 * Reads little-endian fields from untrusted bytes, which it borrows. A read past the end gives
 * zeros and sets `overrun` for good, so a parser reads all its fields and then checks once.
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

/* A string in place. It overruns, and gives "", if no NUL ends it. */
const char *cursor_string(struct cursor *cursor);
