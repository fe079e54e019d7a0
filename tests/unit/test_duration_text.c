/* Durations as people type and read them. */
#include "client/base/duration.h"
#include "tests/unit/twins.h"

#include <stdlib.h>

static int64_t parsed(const char *text)
{
    g_autoptr(GError) error = NULL;
    int64_t nanoseconds = -1;
    bool is_good = duration_parse("--last", text, &nanoseconds, &error);
    g_assert_no_error(error);
    g_assert_true(is_good);
    return nanoseconds;
}

static void test_parsing(void)
{
    static const struct {
        const char *text;
        int64_t nanoseconds;
    } cases[] = {
        {"500ns", 500},
        {"20us", 20000},
        {"20\u00b5s", 20000},
        {"20\u03bcs", 20000},
        {"0.3ms", 300000},
        {"1.5 s", 1500000000},
        {"2m", 120000000000},
        {"2min", 120000000000},
        {"1h", 3600000000000},
        {".5us", 500},
        {"5.us", 5000},
        {"010ns", 10},
        {"0000000000000000000000000001ns", 1},
        {"0", 0},
        {"0.0", 0},
        {"0s", 0},
        {"1.9ns", 1},
        {"999999999.999999999s", 999999999999999999},
        {"1000000000s", 1000000000000000000},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_assert_cmpint(parsed(cases[i].text), ==, cases[i].nanoseconds);
}

static void test_refusals(void)
{
    static const char *const texts[] = {
        "",
        ".",
        "s",
        ".s",
        "5",
        "0.1",
        "5 ",
        " 5s",
        "5s ",
        "5\ts",
        "-5s",
        "+5s",
        "5S",
        "5sec",
        "1,5s",
        "1.2.3s",
        "1e3s",
        "0x10s",
        "1m30s",
        "infs",
        "5\xb5s",
        "5%s",
        "1000000001s",
        "300000h",
        "18446744073709551617ns",
        "999999999999999999999999999999999999999999999h",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        int64_t nanoseconds = 7;
        g_assert_false(duration_parse("--last", texts[i], &nanoseconds, &error));
        g_assert_error(error, G_OPTION_ERROR, G_OPTION_ERROR_BAD_VALUE);
        g_autofree char *start = g_strdup_printf("--last: '%s' ", texts[i]);
        g_assert_true(g_str_has_prefix(error->message, start));
        g_assert_cmpint(nanoseconds, ==, 7);
    }
}

static void test_no_text_keeps_the_default(void)
{
    g_assert_cmpint(parsed(NULL), ==, -1);
}

static void test_formatting(void)
{
    static const struct {
        int64_t nanoseconds;
        const char *text;
    } cases[] = {
        {0, "0 ns"},
        {999, "999 ns"},
        {1000, "1.00 us"},
        {9994, "9.99 us"},
        {9996, "10.0 us"},
        {99949, "99.9 us"},
        {99951, "100 us"},
        {999499, "999 us"},
        {999500, "1.00 ms"},
        {12500000, "12.5 ms"},
        {999999999, "1.00 s"},
        {3600000000000, "3600 s"},
        {INT64_MAX, "9223372037 s"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct duration_text formatted = duration_format(cases[i].nanoseconds);
        g_assert_cmpstr(formatted.text, ==, cases[i].text);
    }
    struct duration_text times[] = {duration_format_time(5), duration_format_time(INT64_MAX)};
    g_assert_cmpstr(times[0].text, ==, "0.000000005");
    g_assert_cmpstr(times[1].text, ==, "9223372036.854775807");
}

static void test_what_is_written_can_be_read(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (guint32 i = 0; i < seed_count(5000); i++) {
        uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
        int64_t nanoseconds = (int64_t)(bits >> g_rand_int_range(random, 5, 64));
        struct duration_text rounded = duration_format(nanoseconds);
        g_assert_cmpint(llabs(parsed(rounded.text) - nanoseconds), <=, nanoseconds / 199);
        struct duration_text exact = duration_format_time(nanoseconds);
        g_autofree char *seconds = g_strconcat(exact.text, "s", NULL);
        g_assert_cmpint(parsed(seconds), ==, nanoseconds);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/parse", test_parsing);
    g_test_add_func("/refusals", test_refusals);
    g_test_add_func("/default", test_no_text_keeps_the_default);
    g_test_add_func("/format", test_formatting);
    g_test_add_func("/round-trip", test_what_is_written_can_be_read);
    return g_test_run();
}
