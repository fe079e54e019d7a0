/*
 * Writes JSON straight into a buffer. Samples, stacks and profiles are too large to build as trees
 * first, as jansson would; the tests compare this writer's output with jansson's.
 *
 * There are two ways to write, which can be mixed. The json_writer_ functions each add one value,
 * with its key and the comma before it. For the hottest loops, json_writer_reserve() gives a
 * cursor, and the json_put_ functions write at a cursor with no checks.
 *
 * This folder, daemon/render, turns what replay gives into the shapes of
 * proto/org.auxtrace.varlink. Naming code may wait for a helper process, so all of it is for
 * workers. One thread at a time may use a writer.
 */
#pragma once

#include "daemon/base/name.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct json_t;

/* Empty when zeroed. */
struct json_writer {
    char *data; /* with no NUL at the end */
    size_t size;
    size_t capacity;
    bool is_borrowed; /* `data` is the caller's; text that outgrows it moves to the heap */
    /*
     * Set for samples, which clients print as they come. Strings are then escaped as in struct
     * name, with no control characters left. All other replies have jansson's escapes.
     */
    bool is_for_terminal;
};

void json_writer_clear(struct json_writer *writer);

/* Returns the text, for the caller to free, and leaves the writer empty. `size` counts its NUL. */
char *json_writer_take(struct json_writer *writer, size_t *size);

/* In all of these the key is NULL outside an object. It must need no escapes. */
void json_writer_begin_object(struct json_writer *writer, const char *key);
void json_writer_end_object(struct json_writer *writer);
void json_writer_begin_array(struct json_writer *writer, const char *key);
void json_writer_end_array(struct json_writer *writer);

void json_writer_null(struct json_writer *writer, const char *key);
void json_writer_bool(struct json_writer *writer, const char *key, bool value);
void json_writer_number(struct json_writer *writer, const char *key, int64_t value);

/* A number, or null if it is below 0, as NO_ID and NO_TIME are. */
void json_writer_id(struct json_writer *writer, const char *key, int64_t value);

/* A string such as "0x1f". */
void json_writer_address(struct json_writer *writer, const char *key, uint64_t address);

/* For these two, NULL gives null. In text, what is not UTF-8 becomes U+FFFD. */
void json_writer_name(struct json_writer *writer, const char *key, const struct name *name);
void json_writer_text(struct json_writer *writer, const char *key, const char *text);

/* A value that jansson holds. */
void json_writer_tree(struct json_writer *writer, const char *key, const struct json_t *tree);

/*
 * Adds the one complete value that `value` holds, and empties that writer so it can be used again.
 */
void json_writer_move(struct json_writer *writer, const char *key, struct json_writer *value);

/* A cursor always has this much room for keys, numbers and punctuation. */
#define JSON_FIXED_ROOM 512

/* The slow path of json_writer_reserve(). */
void json_writer_grow(struct json_writer *writer, size_t needed);

/* Returns a cursor with JSON_FIXED_ROOM + `room` bytes free. End with json_writer_advance(). */
static inline char *json_writer_reserve(struct json_writer *writer, size_t room)
{
    size_t needed = writer->size + JSON_FIXED_ROOM + room;
    if (G_UNLIKELY(needed > writer->capacity))
        json_writer_grow(writer, needed);
    return writer->data + writer->size;
}

static inline void json_writer_advance(struct json_writer *writer, const char *at)
{
    writer->size = (size_t)(at - writer->data);
}

/* Each of the following returns the cursor, moved on. */

#define JSON_PUT(at, literal) json_put_bytes(at, literal, sizeof(literal) - 1)

static inline char *json_put_bytes(char *at, const char *bytes, size_t size)
{
    memcpy(at, bytes, size);
    return at + size;
}

/* "00", "01" and so on to "99", one after the other. */
extern const char json_digit_pairs[];

static inline char *json_put_number(char *at, uint64_t value)
{
    char digits[40]; /* twice the longest, so that the copy can have a fixed size */
    char *first = digits + 20;
    memset(first, 0, 20); /* a client may see what is copied beyond the number */
    for (; value >= 100; value /= 100)
        memcpy(first -= 2, json_digit_pairs + 2 * (value % 100), 2);
    memcpy(first -= 2, json_digit_pairs + 2 * value, 2);
    first += value < 10;
    memcpy(at, first, 20);
    return at + (digits + 20 - first);
}

#define JSON_MAX_ELEMENT_SIZE sizeof "-9223372036854775808,"

/* A byte for each of the four digits, the first lowest. The value must be below 10,000. */
static inline uint32_t json_four_digits(uint32_t value)
{
    uint32_t pairs = value / 100 | value % 100 << 16;
    uint32_t tens = (pairs * 103 >> 10) & 0xf000f; /* each divided by 10 */
    return tens | (pairs - 10 * tens) << 8;
}

/*
 * A number and a comma, for the long arrays of a profile. Their lengths vary at random, so the
 * digits are worked out side by side, with few branches.
 */
static inline __attribute__((always_inline)) char *json_put_element(char *at, int64_t value)
{
    *at = '-';
    at += value < 0;
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    if (G_UNLIKELY(size >= 100000000))
        return JSON_PUT(json_put_number(at, size), ",");
    uint64_t digits = 0;
    if (G_LIKELY(size < 10000))
        digits = (uint64_t)json_four_digits((uint32_t)size) << 32;
    else
        digits = json_four_digits((uint32_t)size / 10000) |
                 (uint64_t)json_four_digits((uint32_t)size % 10000) << 32;
    unsigned leading_zeros = (unsigned)__builtin_ctzll(digits | UINT64_C(1) << 56) / 8;
    digits = GUINT64_TO_LE((digits | UINT64_C(0x3030303030303030)) >> 8 * leading_zeros);
    memcpy(at, &digits, sizeof digits);
    return JSON_PUT(at + sizeof digits - leading_zeros, ",");
}

static inline char *json_put_id(char *at, int64_t value)
{
    return value < 0 ? JSON_PUT(at, "null") : json_put_number(at, (uint64_t)value);
}

static inline char *json_put_bool(char *at, bool value)
{
    return value ? JSON_PUT(at, "true") : JSON_PUT(at, "false");
}

/* The compiler's own vectors, which become SSE2 or Neon. */
typedef int8_t json_bytes __attribute__((vector_size(16)));
typedef uint64_t json_words __attribute__((vector_size(16)));

/* All sixteen hexadecimal digits, worked out at once. */
static inline json_bytes json_hex_digits(uint64_t value)
{
    json_words bytes = {GUINT64_TO_BE(value)};
    json_bytes nibbles = __builtin_shufflevector((json_bytes)(bytes >> 4), (json_bytes)bytes, 0, 16,
                                                 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    nibbles &= 15;
    return nibbles + '0' + ((nibbles > 9) & ('a' - '9' - 1));
}

/* Without leading zeros, a prefix or quotes. */
static inline __attribute__((always_inline)) char *json_put_hex(char *at, uint64_t value)
{
    unsigned leading_zeros = (unsigned)__builtin_clzll(value | 1) / 4;
    json_bytes digits = json_hex_digits(value << 4 * leading_zeros);
    memcpy(at, &digits, sizeof digits);
    return at + sizeof digits - leading_zeros;
}

static inline __attribute__((always_inline)) char *json_put_address(char *at, uint64_t address)
{
    return JSON_PUT(json_put_hex(JSON_PUT(at, "\"0x"), address), "\"");
}

/* The room that a name needs. It may be NULL. */
static inline size_t json_name_room(const struct name *name)
{
    return name ? name->json_length : 0;
}

/* The slow path of json_put_name(). */
char *json_put_name_as_jansson(char *at, const struct name *name);

static inline char *json_put_name(char *at, const struct json_writer *writer,
                                  const struct name *name)
{
    if (!name)
        return JSON_PUT(at, "null");
    if (G_UNLIKELY(name->json != name->text) && !writer->is_for_terminal)
        return json_put_name_as_jansson(at, name);
    at = json_put_bytes(JSON_PUT(at, "\""), name->json, name->json_length);
    return JSON_PUT(at, "\"");
}
