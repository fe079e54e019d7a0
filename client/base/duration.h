/* Lengths of time as people type and read them, and times as the commands print them. Any thread.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * Reads a length such as "10ms" or "1.5 s" into nanoseconds. An error is in G_OPTION_ERROR's
 * domain, and begins with `option`. It leaves *nanoseconds alone if the text is NULL.
 */
bool duration_parse(const char *option, const char *text, int64_t *nanoseconds, GError **error);

struct duration_text {
    char text[32];
};

/* With three digits and a unit, such as "12.5 ms". */
struct duration_text duration_format(int64_t nanoseconds);

/* A time in seconds with nine decimals, as --time takes it. */
struct duration_text duration_format_time(int64_t nanoseconds);
