/* The quick ways of reading and writing requests, against jansson's own. */
#include "daemon/server/transport/plain_json.h"
#include "proto/wire.h"

#include <string.h>

static const char plain[] =
    "{\"a\":[0,10,9223372036854775807,\"\",\"x y/~\"],\"b\":{\"\":true,\"c\":[false,null,[],{}]}}";

static void check_written(const json_t *value)
{
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, value);
    g_autofree char *expected = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    g_assert_cmpstr(text->str, ==, expected);
}

/* Returns whether the text is plain. */
static bool check_text(const char *text)
{
    g_autoptr(json_t) expected = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    g_autoptr(json_t) actual = plain_json_load(text);
    g_assert_true(!actual || json_equal(actual, expected));
    if (expected)
        check_written(expected);
    return actual != NULL;
}

static void test_what_is_plain(void)
{
    static const char *const others[] = {
        "",
        "[]",
        "{} ",
        "{}{}",
        "{,}",
        "{\"a\":1,}",
        "{\"a\":[1,]}",
        "{\"a\":1,\"a\":2}",
        "{\"a\":01}",
        "{\"a\":-9223372036854775808}",
        "{\"a\":9223372036854775808}",
        "{\"a\":18446744073709551617}",
        "{\"a\":1.5}",
        "{\"a\":1e3}",
        "{\"\\n\":\"\\\"\\\\\"}",
        "{\"\xc3\xa9\":\"\xc3\xa9\"}",
        "{\"a\":\"\xff\"}",
        "{\"a\":[[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]}",
    };
    g_assert_true(check_text(plain));
    g_assert_true(check_text("{}"));
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        g_assert_false(check_text(others[i]));
}

static void test_any_change_of_one_byte(void)
{
    for (size_t at = 0; at < strlen(plain); at++) {
        g_autofree char *cut = g_strndup(plain, at);
        g_autofree char *without = g_strconcat(cut, plain + at + 1, NULL);
        g_assert_false(check_text(cut));
        check_text(without);
        for (int byte = 1; byte <= UINT8_MAX; byte++) {
            g_autofree char *replaced = g_strdup_printf("%s%c%s", cut, byte, plain + at + 1);
            g_autofree char *inserted = g_strdup_printf("%s%c%s", cut, byte, plain + at);
            check_text(replaced);
            check_text(inserted);
        }
    }
}

static void test_a_string_may_hold_a_nul(void)
{
    g_autoptr(json_t) object = json_object();
    json_object_setn_new(object, "a\0b", 3, json_stringn("c\0d", 3));
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, object);
    g_assert_cmpstr(text->str, ==, "{\"a\\u0000b\":\"c\\u0000d\"}");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plain", test_what_is_plain);
    g_test_add_func("/changes", test_any_change_of_one_byte);
    g_test_add_func("/nul", test_a_string_may_hold_a_nul);
    return g_test_run();
}
