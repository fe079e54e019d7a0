#include "daemon/server/transport/plain_json.h"

#include "proto/wire.h"

#include <string.h>

enum {
    MAX_DEPTH = 16,
    MAX_DIGITS = 19, /* these always fit in 64 bits */
};

/* Each function moves `*at` past what it has read, and never past the text's NUL. */

static bool take_character(const char **at, char wanted)
{
    bool is_there = **at == wanted;
    *at += is_there;
    return is_there;
}

static bool take_word(const char **at, const char *word)
{
    bool is_there = strncmp(*at, word, strlen(word)) == 0;
    *at += is_there ? strlen(word) : 0;
    return is_there;
}

/* Returns what is between the quotes, or NULL. */
static const char *take_string(const char **at, size_t *length)
{
    if (!take_character(at, '"'))
        return NULL;
    const char *start = *at;
    *length = wire_plain_length(start);
    *at += *length;
    return take_character(at, '"') ? start : NULL;
}

static json_t *take_integer(const char **at)
{
    const char *start = *at;
    uint64_t value = 0;
    for (; g_ascii_isdigit(**at) && *at - start < MAX_DIGITS; ++*at)
        value = value * 10 + (uint64_t)(**at - '0');
    bool has_leading_zero = *start == '0' && *at - start > 1;
    return has_leading_zero || value > INT64_MAX ? NULL : json_integer((json_int_t)value);
}

static json_t *take_value(const char **at, unsigned depth);

static json_t *take_object(const char **at, unsigned depth)
{
    g_autoptr(json_t) object = json_object();
    for (size_t count = 0; !take_character(at, '}'); count++) {
        size_t length = 0;
        const char *key = count == 0 || take_character(at, ',') ? take_string(at, &length) : NULL;
        json_t *value = key && take_character(at, ':') ? take_value(at, depth) : NULL;
        if (!value || json_object_setn_new_nocheck(object, key, length, value) != 0 ||
            json_object_size(object) == count)
            return NULL;
    }
    return g_steal_pointer(&object);
}

static json_t *take_array(const char **at, unsigned depth)
{
    g_autoptr(json_t) array = json_array();
    for (size_t count = 0; !take_character(at, ']'); count++) {
        json_t *value = count == 0 || take_character(at, ',') ? take_value(at, depth) : NULL;
        if (!value || json_array_append_new(array, value) != 0)
            return NULL;
    }
    return g_steal_pointer(&array);
}

static json_t *take_value(const char **at, unsigned depth)
{
    if (g_ascii_isdigit(**at))
        return take_integer(at);
    if (**at == '"') {
        size_t length = 0;
        const char *text = take_string(at, &length);
        return text ? json_stringn_nocheck(text, length) : NULL;
    }
    if (depth < MAX_DEPTH && take_character(at, '{'))
        return take_object(at, depth + 1);
    if (depth < MAX_DEPTH && take_character(at, '['))
        return take_array(at, depth + 1);
    if (take_word(at, "true"))
        return json_true();
    if (take_word(at, "false"))
        return json_false();
    return take_word(at, "null") ? json_null() : NULL;
}

json_t *plain_json_load(const char *text)
{
    g_autoptr(json_t) object = *text == '{' ? take_value(&text, 0) : NULL;
    return *text == '\0' ? g_steal_pointer(&object) : NULL;
}
