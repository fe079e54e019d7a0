#include "proto/wire.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

json_t *wire_id(int64_t id)
{
    return id < 0 ? json_null() : json_integer(id);
}

json_t *wire_hex(uint64_t value)
{
    char text[sizeof "0xffffffffffffffff"];
    return json_stringn_nocheck(text, (size_t)snprintf(text, sizeof text, "0x%" PRIx64, value));
}

bool wire_parse_hex(const char *text, uint64_t *value)
{
    if (!g_str_has_prefix(text, "0x"))
        return false;
    const char *digits = text + 2;
    size_t count = strspn(digits, "0123456789abcdefABCDEF");
    if (count == 0 || count > 16 || digits[count] != '\0')
        return false;
    *value = g_ascii_strtoull(digits, NULL, 16);
    return true;
}

json_t *wire_text(const char *bytes)
{
    if (!bytes)
        return json_null();
    if (bytes[wire_plain_length(bytes)] == '\0')
        return json_string_nocheck(bytes);
    g_autofree char *valid = g_utf8_make_valid(bytes, -1);
    return json_string_nocheck(valid);
}

static int append_piece(const char *piece, size_t size, void *text)
{
    g_string_append_len(text, piece, (gssize)size);
    return 0;
}

size_t wire_plain_length(const char *text)
{
    static const bool is_plain[UINT8_MAX + 1] = {
        [' ' ... '!'] = true, ['#' ... '['] = true, [']' ... '~'] = true};
    size_t length = 0;
    while (is_plain[(uint8_t)text[length]])
        length++;
    return length;
}

/*
 * jansson's writer calls snprintf() for each number and container, which made it most of the cost
 * of sending sideband. So it is left only what is rare.
 */
static void append_by_jansson(GString *text, const json_t *value)
{
    json_dump_callback(value, append_piece, text, JSON_COMPACT | JSON_ENCODE_ANY);
}

static void append_string(GString *text, const char *string, size_t length)
{
    if (wire_plain_length(string) < length) {
        g_autoptr(json_t) value = json_stringn_nocheck(string, length);
        append_by_jansson(text, value);
        return;
    }
    g_string_append_c(text, '"');
    g_string_append_len(text, string, (gssize)length);
    g_string_append_c(text, '"');
}

static void append_natural(GString *text, uint64_t number)
{
    char digits[sizeof "18446744073709551615"];
    size_t start = sizeof digits;
    do {
        digits[--start] = (char)('0' + number % 10);
    } while ((number /= 10) > 0);
    g_string_append_len(text, digits + start, (gssize)(sizeof digits - start));
}

static void append_object(GString *text, json_t *object)
{
    g_string_append_c(text, '{');
    for (void *at = json_object_iter(object); at;) {
        append_string(text, json_object_iter_key(at), json_object_iter_key_len(at));
        g_string_append_c(text, ':');
        wire_append(text, json_object_iter_value(at));
        at = json_object_iter_next(object, at);
        if (at)
            g_string_append_c(text, ',');
    }
    g_string_append_c(text, '}');
}

static void append_array(GString *text, const json_t *array)
{
    g_string_append_c(text, '[');
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (i > 0)
            g_string_append_c(text, ',');
        wire_append(text, json_array_get(array, i));
    }
    g_string_append_c(text, ']');
}

void wire_append(GString *text, const json_t *value)
{
    if (json_is_integer(value) && json_integer_value(value) >= 0)
        append_natural(text, (uint64_t)json_integer_value(value));
    else if (json_is_string(value))
        append_string(text, json_string_value(value), json_string_length(value));
    else if (json_is_object(value))
        append_object(text, (json_t *)value);
    else if (json_is_array(value))
        append_array(text, value);
    else
        append_by_jansson(text, value);
}

json_t *wire_call(const char *method, json_t *parameters, bool more)
{
    return json_pack("{s:s+, s:O, s:o*}", "method", WIRE_INTERFACE ".", method, "parameters",
                     parameters, "more", more ? json_true() : NULL);
}

bool wire_socket_address(const char *path, struct sockaddr_un *address, GError **error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = g_strlcpy(address->sun_path, path, sizeof address->sun_path);
    if (length > 0 && length < sizeof address->sun_path)
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "the socket path '%s' must have 1 to %zu bytes", path,
                sizeof address->sun_path - 1);
    return false;
}
