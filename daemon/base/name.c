#include "daemon/base/name.h"

#include "proto/wire.h"

#include <stdbool.h>
#include <string.h>

/* This escapes more than JSON requires, as terminals also obey controls from 0x7f to 0x9f. */
static bool needs_escape(gunichar character)
{
    return character < 0x20 || (character >= 0x7f && character < 0xa0) || character == '"' ||
           character == '\\';
}

struct name name_make(GStringChunk *storage, const char *bytes)
{
    size_t length = wire_plain_length(bytes);
    if (bytes[length] == '\0') {
        const char *text = g_string_chunk_insert_len(storage, bytes, (gssize)length);
        return (struct name){text, text, length};
    }
    g_autofree char *valid = g_utf8_make_valid(bytes, -1);
    g_autoptr(GString) json = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (needs_escape(character))
            g_string_append_printf(json, "\\u%04x", character);
        else
            g_string_append_unichar(json, character);
    }
    return (struct name){
        .text = g_string_chunk_insert(storage, valid),
        .json = g_string_chunk_insert(storage, json->str),
        .json_length = json->len,
    };
}
