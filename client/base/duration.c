#include "client/base/duration.h"

#include "proto/time_units.h"

#include <inttypes.h>
#include <string.h>

/* Over 31 years, and small enough that times and durations can be added. */
#define MAX_DURATION INT64_C(1000000000000000000)

static int64_t length_of_unit(const char *name)
{
    static const struct {
        const char *name;
        int64_t nanoseconds;
    } units[] = {
        {"ns", 1},
        {"us", NANOSECONDS_PER_MICROSECOND},
        {"\u00b5s", NANOSECONDS_PER_MICROSECOND},
        {"\u03bcs", NANOSECONDS_PER_MICROSECOND},
        {"ms", NANOSECONDS_PER_MILLISECOND},
        {"s", NANOSECONDS_PER_SECOND},
        {"m", INT64_C(60) * NANOSECONDS_PER_SECOND},
        {"min", INT64_C(60) * NANOSECONDS_PER_SECOND},
        {"h", INT64_C(3600) * NANOSECONDS_PER_SECOND},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (g_str_equal(name, units[i].name))
            return units[i].nanoseconds;
    }
    return 0;
}

/* It works with whole numbers, since a double would turn 0.3ms into 299,999 ns. Negative if bad. */
static int64_t parse(const char *text)
{
    __int128 digits = 0;
    __int128 scale = 1;
    bool has_point = false;
    bool has_digit = false;
    for (; (g_ascii_isdigit(*text) || (*text == '.' && !has_point)) &&
           MAX(digits, scale) <= MAX_DURATION;
         text++) {
        if (*text == '.') {
            has_point = true;
        } else {
            digits = digits * 10 + (*text - '0');
            scale *= has_point ? 10 : 1;
            has_digit = true;
        }
    }
    int64_t unit = digits == 0 && !*text ? 1 : length_of_unit(text + strspn(text, " "));
    __int128 length = digits * unit / scale;
    return has_digit && unit > 0 && length <= MAX_DURATION ? (int64_t)length : -1;
}

bool duration_parse(const char *option, const char *text, int64_t *nanoseconds, GError **error)
{
    int64_t length = text ? parse(text) : *nanoseconds;
    if (length >= 0 || !text) {
        *nanoseconds = length;
        return true;
    }
    g_set_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE,
                "%s: '%s' is not a duration with a unit, such as 500ns, 20us, 1.5ms or 2s", option,
                text);
    return false;
}

struct duration_text duration_format(int64_t nanoseconds)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    double value = (double)nanoseconds;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < G_N_ELEMENTS(units); unit++)
        value /= 1000;
    int decimals = unit == 0 ? 0 : (value < 99.95) + (value < 9.995);
    struct duration_text result;
    g_snprintf(result.text, sizeof result.text, "%.*f %s", decimals, value, units[unit]);
    return result;
}

struct duration_text duration_format_time(int64_t nanoseconds)
{
    struct duration_text result;
    g_snprintf(result.text, sizeof result.text, "%" PRId64 ".%09" PRId64,
               nanoseconds / NANOSECONDS_PER_SECOND, nanoseconds % NANOSECONDS_PER_SECOND);
    return result;
}
