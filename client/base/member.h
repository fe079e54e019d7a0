/* Shorthands for the members of jansson's objects. Any thread may call. */
#pragma once

#include <jansson.h>

/* These two give 0 or `fallback` for a member that is absent or null. */
static inline json_int_t member_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline const char *member_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}
