/* Reads a member of a JSON object. Each gives 0 or `fallback` if it is absent or null. */
#pragma once

#include <jansson.h>

static inline json_int_t member_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline const char *member_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}
