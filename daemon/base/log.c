#include "daemon/base/log.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static int threshold = LOG_INFO;

void log_set_threshold(int priority)
{
    threshold = priority;
}

/* JOURNAL_STREAM may be inherited by a process whose stderr leads elsewhere, so compare them. */
static bool stderr_is_journal(void)
{
    struct stat status;
    if (fstat(STDERR_FILENO, &status) != 0)
        return false;
    g_autofree char *identity =
        g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return g_strcmp0(g_getenv("JOURNAL_STREAM"), identity) == 0;
}

void log_line(int priority, const char *format, ...)
{
    if (priority > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autoptr(GString) line = g_string_new(NULL);
    if (stderr_is_journal())
        g_string_printf(line, "<%d>", priority);
    else
        g_string_assign(line, "auxtraced: ");
    g_autofree char *valid = g_utf8_make_valid(message, -1);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (g_unichar_iscntrl(character))
            g_string_append_printf(line, "\\x%02x", character);
        else
            g_string_append_unichar(line, character);
    }
    g_string_append_c(line, '\n');
    (void)fputs(line->str, stderr);
}
