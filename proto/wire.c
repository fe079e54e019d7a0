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
    return json_sprintf("0x%" PRIx64, value);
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
    g_autofree char *valid = g_utf8_make_valid(bytes, -1);
    return json_string_nocheck(valid);
}

static int append_piece(const char *piece, size_t size, void *text)
{
    g_string_append_len(text, piece, (gssize)size);
    return 0;
}

void wire_append(GString *text, const json_t *value)
{
    json_dump_callback(value, append_piece, text, JSON_COMPACT | JSON_ENCODE_ANY);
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
