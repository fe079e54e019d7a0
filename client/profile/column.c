#include "client/profile/column.h"

#include <string.h>

#include "client/rpc/connection.h"
#include "proto/wire.h"

/* Leaves, in place of each list, a list of its index in `packed`. */
static char *take_out_lists(const char *json, json_t *packed)
{
    GString *rest = g_string_new(NULL);
    const char *copied = json;
    bool in_string = false;
    for (const char *at = json; *at; at++) {
        if (in_string && at[0] == '\\' && at[1]) {
            at++;
        } else if (*at == '"') {
            in_string = !in_string;
        } else if (*at == '[' && !in_string) {
            size_t length = strspn(at + 1, "-0123456789, \t\r\n");
            if (strspn(at + 1, " \t\r\n") == length || at[length + 1] != ']')
                continue;
            g_string_append_len(rest, copied, at - copied);
            g_string_append_printf(rest, "[%zu]", json_array_size(packed));
            json_array_append_new(packed, json_stringn_nocheck(at + 1, length));
            at += length + 1;
            copied = at + 1;
        }
    }
    return g_string_free(g_string_append(rest, copied), false);
}

/* jansson bounds the depth. */
static void put_back_lists(json_t *value, const json_t *packed)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        put_back_lists(json_array_get(value, i), packed);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        json_t *member = json_object_iter_value(at);
        const json_t *index = json_array_get(member, 0);
        if (json_is_integer(index) && json_array_size(member) == 1)
            json_object_iter_set(value, at, json_array_get(packed, json_integer_value(index)));
        else
            put_back_lists(member, packed);
    }
}

json_t *column_parse_reply(const char *message, GError **error)
{
    g_autoptr(json_t) packed = json_array();
    g_autofree char *rest = take_out_lists(message, packed);
    bool continues = false;
    json_t *reply = connection_parse_reply(rest, &continues, error);
    put_back_lists(reply, packed);
    return reply;
}

struct column column_open(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    return (struct column){.list = member, .packed = json_string_value(member)};
}

size_t column_most(const struct column *column)
{
    return column->packed ? json_string_length(column->list) : json_array_size(column->list);
}

bool column_has_more(const struct column *column)
{
    return column->packed ? *column->packed != '\0' : column->next < json_array_size(column->list);
}

int64_t column_next(struct column *column, int64_t fallback)
{
    if (!column_has_more(column))
        return fallback;
    if (!column->packed)
        return json_integer_value(json_array_get(column->list, column->next++));
    const char *at = column->packed;
    while (g_ascii_isspace(*at))
        at++;
    bool is_negative = *at == '-';
    uint64_t value = 0;
    for (at += is_negative; *at >= '0' && *at <= '9'; at++)
        value = value * 10 + (uint64_t)(*at - '0');
    while (*at && *at != ',')
        at++;
    column->packed = *at ? at + 1 : at;
    return (int64_t)(is_negative ? -value : value);
}
