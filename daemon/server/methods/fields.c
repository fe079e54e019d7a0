#include "daemon/server/methods/fields.h"

#include "daemon/base/fault.h"
#include "proto/wire.h"

#include <inttypes.h>
#include <string.h>

#define BEFORE_FIRST SIZE_MAX

struct fields fields_of(const json_t *parameters, GError **error)
{
    return (struct fields){.json = parameters, .error = error};
}

static void prepend_step(GString *path, const struct fields *holder, const char *name)
{
    /* The path ends at the first ": ", and a name may be the client's own. */
    g_autofree char *step = name ? g_strdelimit(g_strdup_printf(".%.64s", name), ":", '?')
                                 : g_strdup_printf("[%zu]", holder->index);
    g_string_prepend(path, step);
}

void fields_refuse(const struct fields *fields, const char *name, const char *format, ...)
{
    if (*fields->error)
        return;
    g_autoptr(GString) path = g_string_new(NULL);
    prepend_step(path, fields, name);
    for (const struct fields *at = fields; at->parent; at = at->parent)
        prepend_step(path, at->parent, at->name);
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(fields->error, FAULT, FAULT_INVALID_FIELD, "%s: %s", path->str + 1, message);
}

static bool was_taken(const struct fields *fields, const char *name)
{
    for (size_t i = 0; i < fields->taken_count; i++) {
        if (strcmp(fields->taken[i], name) == 0)
            return true;
    }
    return false;
}

bool fields_finish(struct fields *fields)
{
    json_t *object = (json_t *)fields->json;
    if (json_object_size(object) > fields->taken_count) {
        for (void *at = json_object_iter(object); at && !*fields->error;
             at = json_object_iter_next(object, at)) {
            if (!was_taken(fields, json_object_iter_key(at)))
                fields_refuse(fields, json_object_iter_key(at), "is not a known field here");
        }
    }
    return !*fields->error;
}

static const json_t *take(struct fields *fields, const char *name, enum need need, json_type type,
                          const char *kind)
{
    const json_t *value =
        name ? json_object_get(fields->json, name) : json_array_get(fields->json, fields->index);
    if (value && name && fields->taken_count < FIELDS_MAX)
        fields->taken[fields->taken_count++] = name;
    if (!value || json_is_null(value)) {
        if (need == REQUIRED && fields->json)
            fields_refuse(fields, name, "is missing");
        return NULL;
    }
    if (json_typeof(value) == type || (type == JSON_TRUE && json_is_false(value)))
        return value;
    fields_refuse(fields, name, "must be %s", kind);
    return NULL;
}

static struct fields descend(struct fields *parent, const char *name, const json_t *value)
{
    return (struct fields){
        .json = value,
        .parent = parent,
        .name = name,
        .index = BEFORE_FIRST,
        .error = parent->error,
    };
}

struct fields fields_object(struct fields *parent, const char *name, enum need need)
{
    return descend(parent, name, take(parent, name, need, JSON_OBJECT, "an object"));
}

struct fields fields_array(struct fields *parent, const char *name, enum need need)
{
    return descend(parent, name, take(parent, name, need, JSON_ARRAY, "an array"));
}

struct fields fields_short_array(struct fields *parent, const char *name, enum need need,
                                 size_t max_entries)
{
    struct fields array = fields_array(parent, name, need);
    if (json_array_size(array.json) > max_entries)
        fields_refuse(parent, name, "may have %zu entries at most", max_entries);
    return array;
}

bool fields_next(struct fields *array)
{
    return !*array->error && ++array->index < json_array_size(array->json);
}

bool fields_has(const struct fields *fields, const char *name)
{
    const json_t *value = json_object_get(fields->json, name);
    return value && !json_is_null(value);
}

bool fields_bool(struct fields *fields, const char *name, bool fallback)
{
    const json_t *value = take(fields, name, OPTIONAL, JSON_TRUE, "true or false");
    return value ? json_is_true(value) : fallback;
}

int64_t fields_number(struct fields *fields, const char *name, enum need need, int64_t max)
{
    const json_t *value = take(fields, name, need, JSON_INTEGER, "an integer");
    if (!value)
        return -1;
    int64_t number = json_integer_value(value);
    if (number >= 0 && number <= max)
        return number;
    fields_refuse(fields, name, "must be from 0 to %" PRId64, max);
    return -1;
}

uint64_t fields_hex(struct fields *fields, const char *name, enum need need)
{
    static const char kind[] = "a string of \"0x\" and 1 to 16 hexadecimal digits";
    const json_t *value = take(fields, name, need, JSON_STRING, kind);
    uint64_t number = 0;
    if (value && !wire_parse_hex(json_string_value(value), &number))
        fields_refuse(fields, name, "must be %s", kind);
    return number;
}

const char *fields_string(struct fields *fields, const char *name, enum need need, size_t max_size)
{
    const json_t *value = take(fields, name, need, JSON_STRING, "a string");
    if (json_string_length(value) <= max_size)
        return json_string_value(value);
    fields_refuse(fields, name, "must be %zu bytes long at most", max_size);
    return NULL;
}

unsigned fields_choice(struct fields *fields, const char *name, enum need need,
                       const char *const *choices)
{
    const char *text = fields_string(fields, name, need, SIZE_MAX);
    if (!text)
        return 0;
    for (unsigned i = 0; choices[i]; i++) {
        if (strcmp(choices[i], text) == 0)
            return i;
    }
    g_autofree char *list = g_strjoinv(", ", (char **)choices);
    fields_refuse(fields, name, "must be one of %s", list);
    return 0;
}
