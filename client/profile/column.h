/* Reads a list of numbers in a profile. Any thread may call. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * As connection_parse_reply(), but a member that is a list of whole numbers stays text, as a
 * string. A profile is mostly such lists, and jansson would allocate for each number.
 */
json_t *column_parse_reply(const char *message, GError **error);

struct column {
    const json_t *list;
    const char *packed;
    size_t next;
};

/* Borrows the object, whose member may be a list, a packed list or absent. */
struct column column_open(const json_t *object, const char *key);

/* At least as many as it has numbers. */
size_t column_most(const struct column *column);

bool column_has_more(const struct column *column);

/* `fallback` after the end. */
int64_t column_next(struct column *column, int64_t fallback);
