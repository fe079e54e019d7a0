/*
 * Reads the fields of a request, which is untrusted. The first fault is kept, with the field's
 * path, and later reads give harmless values, so a method checks once, with fields_finish().
 * Null counts as absent. Strings belong to the request. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum need {
    OPTIONAL,
    REQUIRED,
};

enum {
    FIELDS_MAX = 32
};

/* An object or an array. */
struct fields {
    const json_t *json; /* NULL if it is absent */
    const struct fields *parent;
    const char *name; /* in the parent; NULL for an array's element */
    size_t index;
    GError **error;
    const char *taken[FIELDS_MAX];
    size_t taken_count;
};

/* `error` must not be NULL. */
struct fields fields_of(const json_t *parameters, GError **error);

/* Refuses a field that nobody has read. Returns whether the request is good so far. */
bool fields_finish(struct fields *fields);

/* `name` is NULL for the array element that fields_next() came to. */
void fields_refuse(const struct fields *fields, const char *name, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

struct fields fields_object(struct fields *parent, const char *name, enum need need);
struct fields fields_array(struct fields *parent, const char *name, enum need need);
struct fields fields_short_array(struct fields *parent, const char *name, enum need need,
                                 size_t max_entries);

/* Moves to an array's next element, which a NULL name then reads. False at its end or a fault. */
bool fields_next(struct fields *array);

bool fields_has(const struct fields *fields, const char *name);

bool fields_bool(struct fields *fields, const char *name, bool fallback);

/* From 0 to `max`; -1 if it is absent. */
int64_t fields_number(struct fields *fields, const char *name, enum need need, int64_t max);

/* A "0x..." string; 0 if it is absent. */
uint64_t fields_hex(struct fields *fields, const char *name, enum need need);

/* NULL if it is absent. */
const char *fields_string(struct fields *fields, const char *name, enum need need, size_t max_size);

/* An index into the NULL-terminated choices; 0 if it is absent. */
unsigned fields_choice(struct fields *fields, const char *name, enum need need,
                       const char *const *choices);
