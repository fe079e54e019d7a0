/*
 * Reads JSON in place, for the replies that are too large for jansson, which allocates for every
 * value: samples and profiles. Any thread may use a scanner of its own.
 *
 * A scanner is a position in borrowed text, and the caller pulls from it what it expects. Each call
 * of scanner_next_member() or scanner_next_element() that succeeds stops at a value. The caller
 * must then consume that value, with scanner_take() or with a loop of its own over the value's
 * members or elements. A taken value is a span of the text, which the json_span functions convert.
 *
 * Valid JSON gives the values that jansson gives, except that a key which is written with escapes
 * counts as unknown. A scanner is not a validator: it checks the punctuation that it steps through,
 * but of a value that is taken whole it only finds the end. It never reads outside the text. After
 * an error it returns no more values, so it is enough to ask scanner_is_done() at the end.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Borrowed text of one value, with its quotes or brackets. It is empty for an absent value. */
struct json_span {
    const char *at;
    size_t length;
};

/* An entry of a table of keys. The name is a string literal. */
#define JSON_KEY(name)                                                                             \
    {                                                                                              \
        "\"" name "\"", sizeof(name) + 1                                                           \
    }

struct json_member {
    struct json_span key;
    size_t index; /* of the key in the table; or the table's length if it is not there */
};

struct scanner {
    const char *at;
    const char *end;
    bool is_at_value;
    bool has_failed;
};

static inline struct scanner scanner_of(struct json_span text)
{
    return (struct scanner){text.at, text.length > 0 ? text.at + text.length : text.at, true,
                            false};
}

#define SCANNER_STEP static inline __attribute__((always_inline))

/* For a caller that finds a value malformed. */
SCANNER_STEP void scanner_fail(struct scanner *scanner);

/* Whether all of the text has been consumed without an error. */
bool scanner_is_done(struct scanner *scanner);

/* Whether the next value is this string, which is given with its quotes. Consumes nothing. */
SCANNER_STEP bool scanner_is_at(const struct scanner *scanner, const char *string);

/* Consumes the value at which the scanner stands. */
SCANNER_STEP struct json_span scanner_take(struct scanner *scanner);

/* The same, but quicker for a long array. It is for a value that json_span_integers() will read. */
struct json_span scanner_take_integers(struct scanner *scanner);

/*
 * These two step into an array or an object, and then from one item to the next. They are false at
 * its end. A value of another type, such as null, is consumed as if it were empty.
 *
 * Zero *member before the first call and keep it between calls. The table's entry after the
 * previous match is tried first, so list the keys in the order in which they appear in the text.
 */
SCANNER_STEP bool scanner_next_element(struct scanner *scanner);
SCANNER_STEP bool scanner_next_member(struct scanner *scanner, const struct json_span *keys,
                                      size_t key_count, struct json_member *member);

/*
 * Consumes an object. values[i] becomes the value of keys[i], or empty if that is absent or null.
 */
void scanner_take_members(struct scanner *scanner, const struct json_span *keys, size_t key_count,
                          struct json_span *values);

static inline bool json_span_equals(struct json_span span, const char *text)
{
    return span.length == strlen(text) && memcmp(span.at, text, span.length) == 0;
}

/* What is between a string's quotes, with its escapes as they are. */
static inline struct json_span json_span_unquote(struct json_span string)
{
    if (string.length < 2)
        return (struct json_span){"", 0};
    return (struct json_span){string.at + 1, string.length - 2};
}

/* Sets `text` to the string's value, which can hold NULs. False if it is not a valid string. */
bool json_span_string(struct json_span string, GString *text);

/* Returns `fallback` if it is not a whole number. One that does not fit in 64 bits wraps around. */
int64_t json_span_integer(struct json_span number, int64_t fallback);

/* `fallback` if it is not a string of "0x" and 1 to 16 hexadecimal digits. */
uint64_t json_span_hex(struct json_span string, uint64_t fallback);

/*
 * Parses the comma-separated integers between the span's first and last characters. Returns an
 * array for the caller to free, even if it is empty, or NULL if the list is malformed.
 */
int64_t *json_span_integers(struct json_span list, size_t *count);

#include "client/base/scanner_steps.h"
