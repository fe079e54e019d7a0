/* Holds the streaming JSON writer against jansson, byte for byte, on random values. */
#include "daemon/render/json_writer.h"
#include "proto/wire.h"

static GRand *generator;

static int below(int limit)
{
    return g_rand_int_range(generator, 0, limit);
}

/* Every length is about as likely. */
static uint64_t any_bits(void)
{
    return ((uint64_t)g_rand_int(generator) << 32 | g_rand_int(generator)) >> below(64);
}

/* It may have controls, brackets and quotes, and may not be UTF-8. */
static char *any_text(void)
{
    GString *text = g_string_new(NULL);
    int range = below(2) ? 255 : 127;
    for (int left = below(1 << below(12)); left > 0; left--)
        g_string_append_c(text, (char)(1 + below(range)));
    return g_string_free(text, false);
}

static json_t *write_value(struct json_writer *writer, const char *key, int depth);

/* Each of these writes something random, and returns the same as a tree. */

static json_t *write_object(struct json_writer *writer, const char *key, int depth)
{
    json_t *object = json_object();
    json_writer_begin_object(writer, key);
    for (int i = below(5); i > 0; i--) {
        g_autofree char *member = g_strdup_printf("key%d", i);
        json_object_set_new(object, member, write_value(writer, member, depth + 1));
    }
    json_writer_end_object(writer);
    return object;
}

static json_t *write_array(struct json_writer *writer, const char *key, int depth)
{
    json_t *array = json_array();
    json_writer_begin_array(writer, key);
    for (int i = below(5); i > 0; i--)
        json_array_append_new(array, write_value(writer, NULL, depth + 1));
    json_writer_end_array(writer);
    return array;
}

static json_t *write_elsewhere_first(struct json_writer *writer, const char *key, int depth)
{
    struct json_writer other = {0};
    json_t *value = write_value(&other, NULL, depth + 1);
    if (below(2))
        json_writer_move(writer, key, &other);
    else
        json_writer_tree(writer, key, value);
    json_writer_clear(&other);
    return value;
}

static json_t *write_value(struct json_writer *writer, const char *key, int depth)
{
    uint64_t bits = any_bits();
    int64_t number = (int64_t)(below(2) ? bits : -bits);
    g_autofree char *text = below(8) ? any_text() : NULL;
    switch (below(depth < 4 ? 9 : 5)) {
    case 0:
        json_writer_bool(writer, key, bits & 1);
        return json_boolean(bits & 1);
    case 1:
        json_writer_number(writer, key, number);
        return json_integer(number);
    case 2:
        json_writer_id(writer, key, number);
        return number < 0 ? json_null() : json_integer(number);
    case 3:
        json_writer_address(writer, key, bits);
        return wire_hex(bits);
    case 4:
        json_writer_text(writer, key, text);
        return wire_text(text);
    case 5:
        return write_elsewhere_first(writer, key, depth);
    case 6:
        return write_array(writer, key, depth);
    default:
        return write_object(writer, key, depth);
    }
}

static void test_against_jansson(void)
{
    g_autoptr(GRand) random = generator = g_rand_new_with_seed(1);
    struct json_writer writer = {0};
    for (int round = 0; round < 1000; round++) {
        g_autoptr(json_t) tree = write_value(&writer, NULL, 0);
        g_autoptr(GString) expected = g_string_new(NULL);
        wire_append(expected, tree);
        size_t size = 0;
        g_autofree char *written = json_writer_take(&writer, &size);
        g_assert_cmpstr(written, ==, expected->str);
        g_assert_cmpuint(size, ==, expected->len + 1);
    }
}

static void test_text_for_a_terminal_has_no_controls(void)
{
    struct json_writer writer = {.is_for_terminal = true};
    json_writer_text(&writer, NULL, "a\n\x7f\xc2\x9b\"");
    g_autofree char *written = json_writer_take(&writer, &(size_t){0});
    g_assert_cmpstr(written, ==, "\"a\\u000a\\u007f\\u009b\\u0022\"");
}

/* Each job writes to several subscribers at once, and a slow one's batches then wait. */
static void test_waiting_texts_share_pages(void)
{
    enum {
        COUNT = 1000
    };
    g_autoptr(GPtrArray) waiting = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) pages = g_hash_table_new(NULL, NULL);
    for (int i = 0; i < COUNT; i += 2) {
        struct json_writer writers[2] = {0};
        for (int j = 0; j < 2; j++)
            json_writer_text(&writers[j], NULL, "short");
        for (int j = 0; j < 2; j++)
            g_ptr_array_add(waiting, json_writer_take(&writers[j], &(size_t){0}));
    }
    for (guint i = 0; i < COUNT; i++)
        g_hash_table_add(pages, GSIZE_TO_POINTER((uintptr_t)waiting->pdata[i] / 4096));
    g_assert_cmpuint(g_hash_table_size(pages), <, COUNT / 10);
}

static void assert_element(int64_t value)
{
    char text[JSON_FIXED_ROOM];
    *json_put_element(text, value) = '\0';
    g_autofree char *expected = g_strdup_printf("%" G_GINT64_FORMAT ",", value);
    g_assert_cmpstr(text, ==, expected);
}

static void test_elements_against_printf(void)
{
    for (int64_t value = -10; value < 20000; value++)
        assert_element(value);
    for (int64_t power = 10000; power < INT64_MAX / 10; power *= 10) {
        for (int64_t step = -1; step <= 1; step++) {
            assert_element(power + step);
            assert_element(-power + step);
        }
    }
    for (int i = 0; i < 20000; i++)
        assert_element(g_test_rand_int() >> i % 16);
    assert_element(INT64_MIN);
    assert_element(INT64_MAX);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/json-writer/waiting-texts", test_waiting_texts_share_pages);
    g_test_add_func("/json-writer/against-jansson", test_against_jansson);
    g_test_add_func("/json-writer/terminal", test_text_for_a_terminal_has_no_controls);
    g_test_add_func("/json-writer/elements", test_elements_against_printf);
    return g_test_run();
}
