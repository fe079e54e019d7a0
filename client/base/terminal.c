#include "client/base/terminal.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

char *terminal_escape(const char *text, size_t length)
{
    GString *escaped = g_string_sized_new(length);
    for (const char *end = text + length; text < end;) {
        gunichar character = g_utf8_get_char_validated(text, end - text);
        bool printable = g_unichar_validate(character) && !g_unichar_iscntrl(character);
        const char *next = printable ? g_utf8_next_char(text) : text + 1;
        if (printable)
            g_string_append_len(escaped, text, next - text);
        else
            g_string_append_printf(escaped, "\\x%02x", (unsigned char)*text);
        text = next;
    }
    return g_string_free(escaped, false);
}

void terminal_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *escaped = terminal_escape(message, strlen(message));
    fprintf(stderr, "auxtrace: %s\n", escaped);
}
