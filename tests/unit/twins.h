/* For tests that give random input to fast code and to its plain twin. */
#pragma once

#include <glib.h>
#include <string.h>

/* How many seeds to try. AUXTRACE_SEEDS asks for more. */
static inline guint32 seed_count(guint32 usual)
{
    const char *wanted = g_getenv("AUXTRACE_SEEDS");
    return wanted ? MAX((guint32)g_ascii_strtoull(wanted, NULL, 10), usual) : usual;
}

/* The texts are long, so this shows only the lines around their first difference. */
static inline void assert_same_lines(const char *actual, const char *expected, guint32 seed)
{
    if (strcmp(actual, expected) == 0)
        return;
    size_t at = 0;
    while (actual[at] == expected[at])
        at++;
    for (int lines = 0; at > 0 && lines < 4;)
        lines += actual[--at] == '\n';
    g_printerr("With seed %u, it gave:%.400s\n\nIt should have given:%.400s\n", seed, actual + at,
               expected + at);
    g_assert_not_reached();
}
