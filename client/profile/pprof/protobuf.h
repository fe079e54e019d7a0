/* The two wire types of Protocol Buffers that pprof and Perfetto need, appended to a string. */
#pragma once

#include <glib.h>
#include <stdint.h>

enum {
    PROTOBUF_MAX_VARINT = 10,
    PROTOBUF_SHORT_LIMIT = 1 << 14, /* a number below this takes one or two bytes */
};

/* Returns its length. There must be room for the longest. */
static inline size_t protobuf_encode_varint(char *bytes, uint64_t value)
{
    /* Most have one byte or two, at random, so there is no branch on which. */
    if (G_LIKELY(value < PROTOBUF_SHORT_LIMIT)) {
        size_t is_long = value >= 0x80;
        bytes[0] = (char)(value | is_long << 7);
        bytes[1] = (char)(value >> 7);
        return 1 + is_long;
    }
    size_t length = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[length++] = (char)(value | 0x80);
    bytes[length++] = (char)value;
    return length;
}

static inline size_t protobuf_varint_length(uint64_t value)
{
    return (g_bit_storage(value) + 6) / 7;
}

/* The first byte of a field that has a length. Its number must be below 16. */
static inline char protobuf_bytes_key(unsigned field)
{
    return (char)(field << 3 | 2);
}

static inline void protobuf_varint(GString *message, uint64_t value)
{
    char bytes[PROTOBUF_MAX_VARINT];
    g_string_append_len(message, bytes, (gssize)protobuf_encode_varint(bytes, value));
}

/* For a field whose reader tells zero from absent. */
static inline void protobuf_present_number(GString *message, unsigned field, uint64_t value)
{
    protobuf_varint(message, field << 3);
    protobuf_varint(message, value);
}

/* Zero is every number's default, and is left out. */
static inline void protobuf_number(GString *message, unsigned field, uint64_t value)
{
    if (value != 0)
        protobuf_present_number(message, field, value);
}

static inline void protobuf_bytes(GString *message, unsigned field, const char *bytes,
                                  size_t length)
{
    protobuf_varint(message, field << 3 | 2);
    protobuf_varint(message, length);
    g_string_append_len(message, bytes, (gssize)length);
}

/* Empties the inner message, ready for the next. */
static inline void protobuf_embed(GString *message, unsigned field, GString *inner)
{
    protobuf_bytes(message, field, inner->str, inner->len);
    g_string_truncate(inner, 0);
}
