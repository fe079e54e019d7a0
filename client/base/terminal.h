/* Messages on standard error, and text that is made safe to show. Any thread may call. */
#pragma once

#include <glib.h>

/* A copy, for the caller to free, with control characters and bytes that are not UTF-8 as \xNN. */
char *terminal_escape(const char *text, size_t length);

/* Writes "auxtrace: " and one escaped line. */
void terminal_say(const char *format, ...) G_GNUC_PRINTF(1, 2);
