/* Checks the scanner against jansson, for its unit test and its fuzzer. */
#pragma once

#include "client/base/scanner.h"
#include "proto/wire.h"

static inline json_t *parse_with_jansson(struct json_span text)
{
    /* jansson takes a NUL after a number for the end of the text. */
    if (text.length == 0 || memchr(text.at, '\0', text.length))
        return NULL;
    return json_loadb(text.at, text.length,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
}

static inline void assert_same_string(struct json_span span, const char *expected, size_t length)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_assert_true(json_span_string(span, text));
    g_assert_true(text->len == length && memcmp(text->str, expected, length) == 0);
}

static inline void assert_same_integers(struct json_span span, const json_t *array)
{
    bool has_only_integers = true;
    for (size_t i = 0; i < json_array_size(array); i++)
        has_only_integers &= json_is_integer(json_array_get(array, i));
    size_t count = 0;
    g_autofree int64_t *values = json_span_integers(span, &count);
    g_assert_true(has_only_integers == (values != NULL));
    g_assert_cmpuint(count, ==, values ? json_array_size(array) : 0);
    for (size_t i = 0; values && i < count; i++)
        g_assert_cmpint(values[i], ==, json_integer_value(json_array_get(array, i)));
}

static inline void assert_same_span(struct json_span span, const json_t *expected)
{
    int64_t integer = json_is_integer(expected) ? json_integer_value(expected) : -7;
    g_assert_cmpint(json_span_integer(span, -7), ==, integer);
    g_assert_true(json_span_equals(span, "null") == json_is_null(expected));
    g_assert_true(json_span_equals(span, "true") == json_is_true(expected));
    if (json_is_array(expected))
        assert_same_integers(span, expected);
    if (!json_is_string(expected))
        return;
    assert_same_string(span, json_string_value(expected), json_string_length(expected));
    uint64_t address = 7;
    if (!memchr(span.at, '\\', span.length))
        wire_parse_hex(json_string_value(expected), &address);
    g_assert_cmpuint(json_span_hex(span, 7), ==, address);
}

/* Consumes a value twice, whole and item by item. jansson has bounded the depth. */
static inline void assert_same_value(struct scanner *scanner, json_t *expected)
{
    static const struct json_span keys[] = {JSON_KEY("a"), JSON_KEY("ab"), JSON_KEY("")};
    struct scanner whole = *scanner;
    struct json_span span = scanner_take(&whole);
    assert_same_span(span, expected);
    g_assert_true(scanner_is_at(scanner, "\"a\"") == json_span_equals(span, "\"a\""));
    size_t count = 0;
    if (json_is_object(expected)) {
        void *at = json_object_iter(expected);
        for (struct json_member member = {0};
             scanner_next_member(scanner, keys, G_N_ELEMENTS(keys), &member); count++) {
            g_assert_nonnull(at);
            assert_same_string(member.key, json_object_iter_key(at), json_object_iter_key_len(at));
            for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
                g_assert_true(json_span_equals(member.key, keys[i].at) == (member.index == i));
            assert_same_value(scanner, json_object_iter_value(at));
            at = json_object_iter_next(expected, at);
        }
    } else {
        for (; scanner_next_element(scanner); count++) {
            g_assert_cmpuint(count, <, json_array_size(expected));
            assert_same_value(scanner, json_array_get(expected, count));
        }
    }
    g_assert_cmpuint(count, ==, json_object_size(expected) + json_array_size(expected));
    g_assert_true(scanner->at == whole.at);
}

/* Any text will do. Returns whether it is valid JSON, and so could be compared in full. */
static inline bool check_scanner(struct json_span text)
{
    g_autoptr(json_t) expected = parse_with_jansson(text);
    g_autoptr(GString) string = g_string_new(NULL);
    if (json_span_string(text, string))
        g_assert_true(json_is_string(expected));
    if (!expected)
        return false;
    struct scanner scanner = scanner_of(text);
    assert_same_value(&scanner, expected);
    g_assert_true(scanner_is_done(&scanner));
    return true;
}
