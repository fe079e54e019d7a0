#include "proto/itrace.h"

#include <inttypes.h>
#include <string.h>

enum {
    DEFAULT_PERIOD = 100000,
    DEFAULT_CALLCHAIN = 16,
    DEFAULT_LAST_BRANCHES = 64,
};

#define MAX_PERIOD UINT64_C(1000000000000)

#define REFUSE(error, ...)                                                                         \
    (g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE, __VA_ARGS__), false)

/* Reads the number that may follow a letter. Without one, *count keeps its default. */
static bool parse_count(const char **cursor, uint64_t max, uint64_t *count, GError **error)
{
    const char *letter = *cursor - 1;
    while (g_ascii_isdigit(*letter))
        letter--;
    size_t digits = strspn(*cursor, "0123456789");
    if (digits == 0)
        return true;
    g_autofree char *number = g_strndup(*cursor, digits);
    *cursor += digits;
    guint64 value = 0;
    if (!g_ascii_string_to_unsigned(number, 10, 1, max, &value, NULL))
        return REFUSE(error, "'%c' takes a number from 1 to %" PRIu64 ", not %s", *letter, max,
                      number);
    *count = value;
    return true;
}

static bool parse_period(const char **cursor, struct itrace *itrace, GError **error)
{
    static const struct {
        const char *name;
        uint64_t nanoseconds;
    } units[] = {{"ms", 1000000}, {"us", 1000}, {"ns", 1}, {"i", 0}};
    const char *number = *cursor;
    itrace->period = DEFAULT_PERIOD;
    itrace->period_is_time = false;
    if (!parse_count(cursor, MAX_PERIOD, &itrace->period, error))
        return false;
    if (*cursor == number)
        return true;
    if (**cursor == 't')
        return REFUSE(error, "the period unit 't' is not supported: use i, ns, us or ms");
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (!g_str_has_prefix(*cursor, units[i].name))
            continue;
        *cursor += strlen(units[i].name);
        itrace->period_is_time = units[i].nanoseconds > 0;
        itrace->period *= MAX(units[i].nanoseconds, 1);
        break;
    }
    return true;
}

static bool parse_skip(const char **cursor, uint64_t *skip, GError **error)
{
    if (!g_ascii_isdigit(**cursor))
        return REFUSE(error, "'s' takes the number of samples to skip");
    *cursor += strspn(*cursor, "0");
    *skip = 0;
    return parse_count(cursor, INT64_MAX, skip, error);
}

static bool parse_depth(const char **cursor, uint64_t fallback, uint64_t max, uint32_t *depth,
                        GError **error)
{
    uint64_t count = fallback;
    if (!parse_count(cursor, max, &count, error))
        return false;
    *depth = (uint32_t)count;
    return true;
}

static bool parse_letter(const char **cursor, struct itrace *itrace, GError **error)
{
    char letter = *(*cursor)++;
    switch (letter) {
    case 'b':
        itrace->branches = true;
        return true;
    case 'c':
        itrace->branches = itrace->calls = true;
        return true;
    case 'r':
        itrace->branches = itrace->returns = true;
        return true;
    case 'i':
        return parse_period(cursor, itrace, error);
    case 's':
        return parse_skip(cursor, &itrace->skip, error);
    case 'g':
        return parse_depth(cursor, DEFAULT_CALLCHAIN, ITRACE_MAX_CALLCHAIN, &itrace->callchain,
                           error);
    case 'l':
        return parse_depth(cursor, DEFAULT_LAST_BRANCHES, ITRACE_MAX_LAST_BRANCHES,
                           &itrace->last_branches, error);
    case 'Z':
        itrace->ignore_timestamps = true;
        return true;
    case 'T':
        itrace->trust_timestamps = true;
        return true;
    case 'e': /* gaps are always sent */
    case ',':
    case ' ':
        return true;
    default:
        return REFUSE(error,
                      "the letter '%c' is not supported: use b, c, r, iN, gN, lN, sN, Z, T or e",
                      g_ascii_isprint(letter) ? letter : '?');
    }
}

bool itrace_parse(const char *letters, struct itrace *itrace, GError **error)
{
    *itrace = (struct itrace){0};
    const char *cursor = letters;
    while (*cursor) {
        if (!parse_letter(&cursor, itrace, error))
            return false;
    }
    if (itrace->branches || itrace->period)
        return true;
    if (itrace->callchain || itrace->last_branches)
        itrace->period = DEFAULT_PERIOD;
    else if (!strchr(letters, 'e'))
        itrace->branches = true;
    return true;
}
