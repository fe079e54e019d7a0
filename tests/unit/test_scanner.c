#include "tests/unit/scanner_oracle.h"

static struct json_span span_of(const char *text)
{
    return (struct json_span){text, strlen(text)};
}

static void test_valid_texts(void)
{
    static const char *const texts[] = {
        "0",
        " [ ] ",
        "{ }",
        "[-1, 0 ,9007199254740993,-9223372036854775808,9223372036854775807]",
        "[1.5,1e3,-0,true,false,null]",
        "{\"a\":\"\\\"[1]\",\"ab\":\"\\\\\",\"abc\":\"\\\\\\\"}\",\"\":{\"a\":[[],[{}]]}}",
        "{\n\t\"ab\" : 1 ,\r\n\"\\u0061\" : [ 2 ] }",
        "\"\\b\\f\\n\\r\\t\\/\\u0000\\u00e9\\ud83d\\uDE00\xc3\xa9\x7f\"",
        "[\"0x0\",\"0xFfffffffffffffff\",\"0x\",\"0x10000000000000000\",\"0xg\",\"1x1\"]",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_assert_true(check_scanner(span_of(texts[i])));
}

static json_t *random_string(void)
{
    static const char *const pieces[] = {"a", "b",  "\"",   "\\",     "]",          "}",
                                         ",", "\n", "\x01", "\u00e9", "\U0001f600", "0x1f"};
    g_autoptr(GString) text = g_string_new(NULL);
    for (int left = g_test_rand_int_range(0, 4); left > 0; left--)
        g_string_append(text, pieces[g_test_rand_int_range(0, G_N_ELEMENTS(pieces))]);
    return json_string(text->str);
}

static json_t *random_value(int depth)
{
    int kind = g_test_rand_int_range(0, depth > 0 ? 8 : 4);
    if (kind == 0)
        return random_string();
    if (kind == 1)
        return g_test_rand_bit() ? json_null() : json_real(g_test_rand_double());
    if (kind < 4)
        return json_integer((json_int_t)g_test_rand_int() * g_test_rand_int());
    json_t *container = kind < 6 ? json_array() : json_object();
    for (int left = g_test_rand_int_range(0, 5); left > 0; left--) {
        g_autoptr(json_t) key = random_string();
        if (json_is_array(container))
            json_array_append_new(container, random_value(depth - 1));
        else
            json_object_set_new(container, json_string_value(key), random_value(depth - 1));
    }
    return container;
}

static void test_random_values(void)
{
    static const size_t layouts[] = {JSON_COMPACT, JSON_INDENT(1) | JSON_ENSURE_ASCII};
    for (int round = 0; round < 2000; round++) {
        g_autoptr(json_t) value = random_value(4);
        char *text = json_dumps(value, layouts[round % 2] | JSON_ENCODE_ANY);
        g_assert_true(check_scanner(span_of(text)));
        free(text);
    }
}

static void test_members(void)
{
    static const struct json_span keys[] = {JSON_KEY("ip"), JSON_KEY("sym"), JSON_KEY("symoff"),
                                            JSON_KEY("dso")};
    struct json_span values[G_N_ELEMENTS(keys)];
    struct scanner scanner =
        scanner_of(span_of("{\"symoff\":4,\"new\":{\"ip\":1},\"sym\":null,\"dso\":[\"}\"]}"));
    scanner_take_members(&scanner, keys, G_N_ELEMENTS(keys), values);
    g_assert_true(scanner_is_done(&scanner));
    g_assert_cmpuint(values[0].length + values[1].length, ==, 0);
    g_assert_true(json_span_equals(values[2], "4"));
    g_assert_true(json_span_equals(values[3], "[\"}\"]"));
}

static bool is_whole_object(const char *text, size_t length)
{
    /* A copy of the exact size lets a sanitizer see a read beyond the end. */
    g_autofree char *copy = g_memdup2(text, length);
    static const struct json_span keys[] = {JSON_KEY("a")};
    struct json_span value;
    struct scanner scanner = scanner_of((struct json_span){copy, length});
    scanner_take_members(&scanner, keys, 1, &value);
    return scanner_is_done(&scanner);
}

static void test_faults(void)
{
    static const char whole[] = "{\"a\":[1,\"]\\\"\"],\"b\":\"x\\\\\",\"c\":12}";
    for (size_t length = 0; length <= strlen(whole); length++)
        g_assert_true(is_whole_object(whole, length) == (length == strlen(whole)));
    static const char *const objects[] = {"{\"a\":1,}", "{\"a\" 1}",         "{\"a\":}", "{a:1}",
                                          "{\"a\":1]",  "{\"a\":1 \"b\":2}", "{}{}"};
    for (size_t i = 0; i < G_N_ELEMENTS(objects); i++)
        g_assert_false(is_whole_object(objects[i], strlen(objects[i])));

    static const char *const strings[] = {"\"",
                                          "\"\\\"",
                                          "\"\\x\"",
                                          "\"\\u12\"",
                                          "\"\\ud800\"",
                                          "\"\\udc00\"",
                                          "\"\\ud800\\u0041\"",
                                          "\"\n\"",
                                          "\"\xff\"",
                                          "\"a\"b\""};
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(strings); i++)
        g_assert_false(json_span_string(span_of(strings[i]), text));

    static const char *const lists[] = {"[", "[1,]", "[,1]", "[1 2]", "[-]"};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_assert_null(json_span_integers(span_of(lists[i]), &(size_t){0}));
}

/* Far from its end, a list is read eight bytes at a time. */
static void test_long_lists(void)
{
    g_autoptr(GString) text = g_string_new("[");
    for (int i = 0; i < 5000; i++)
        g_string_append_printf(text, i % 50 ? "%d," : " %d ,", g_test_rand_int() >> i % 32);
    g_string_append(text, "0]");
    g_autoptr(json_t) expected = json_loads(text->str, 0, NULL);
    g_assert_cmpuint(json_array_size(expected), ==, 5001);
    assert_same_integers(span_of(text->str), expected);

    static const char *const faults[] = {"",    "-",  "--1", "1-", "1.5",
                                         "1 2", "1/", "1:",  "+1", "\xb1"};
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        g_string_printf(text, "[1,%s,1,2,3,4,5,6]", faults[i]);
        g_assert_null(json_span_integers(span_of(text->str), &(size_t){0}));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/scanner/valid-texts", test_valid_texts);
    g_test_add_func("/scanner/random-values", test_random_values);
    g_test_add_func("/scanner/members", test_members);
    g_test_add_func("/scanner/faults", test_faults);
    g_test_add_func("/scanner/long-lists", test_long_lists);
    return g_test_run();
}
