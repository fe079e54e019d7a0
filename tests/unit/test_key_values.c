#include "proto/key_values.h"

#include <string.h>

static bool describe_entry(const struct key_value *entry, void *user_data, GError **error)
{
    if (g_str_equal(entry->key, "refused")) {
        g_set_error_literal(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "the handler's cause");
        return false;
    }
    if (entry->starts_section)
        g_string_append_printf(user_data, "[%s]", entry->section);
    g_string_append_printf(user_data, "%d:%s=<%s>", entry->line, entry->key, entry->value);
    return true;
}

static void assert_reads(const char *text, enum key_values_flags flags, const char *expected)
{
    g_autoptr(GString) read = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    int line = key_values_parse(text, strlen(text), flags, describe_entry, read, &error);
    g_assert_no_error(error);
    g_assert_cmpint(line, ==, 0);
    g_assert_cmpstr(read->str, ==, expected);
}

static void assert_refused(const char *text, size_t size, int line, const char *cause)
{
    g_autoptr(GString) read = g_string_new(NULL);
    g_autoptr(GError) error = NULL;
    g_assert_cmpint(key_values_parse(text, size, 0, describe_entry, read, &error), ==, line);
    g_assert_nonnull(strstr(error->message, cause));
    g_assert_null(strstr(error->message, "secret"));
}

#define ASSERT_REFUSED(text, line, cause) assert_refused(text, sizeof(text) - 1, line, cause)

static void test_ordinary_spellings(void)
{
    assert_reads("", 0, "");
    assert_reads("\ufeff[ a ]\r\n# b\u00a0\r\n\tc = 'd' ; e\r\n  f: \"\"", 0, "[a]3:c=<d>4:f=<>");
    assert_reads("a=1\n[b]\nc=2\nc=3\n[b]\nc=4\n", 0, "[]1:a=<1>[b]3:c=<2>4:c=<3>[b]6:c=<4>");
    assert_reads("ETMCR(id:0x0) = \"1\"", 0, "[]1:ETMCR(id:0x0)=<1>");
}

static void test_literal_values(void)
{
    assert_reads("a= \"b #c ;d=e:\" \r\n", KEY_VALUES_LITERAL, "[]1:a=<\"b #c ;d=e:\">");
    assert_reads("a=b\u00a0c #d", KEY_VALUES_FREE_TEXT, "[]1:a=<b\u00a0c>");
}

static void test_faults_are_named(void)
{
    ASSERT_REFUSED("a=1\nsecret\nrefused=1", 2, "not a [section]");
    ASSERT_REFUSED("a=1\nrefused=1\nsecret", 2, "the handler's cause");
    ASSERT_REFUSED("a(b:secret", 1, "not a [section]");
    ASSERT_REFUSED("# a\rb=secret\r", 1, "carriage return");
    ASSERT_REFUSED("a=1\nb=secret\0c", 2, "UTF-16");
    ASSERT_REFUSED("a=\u00a0secret", 1, "no-break space");
    ASSERT_REFUSED("a\u00a0=secret", 1, "no-break space");
    ASSERT_REFUSED("\u00a0# secret", 1, "no-break space");
    ASSERT_REFUSED("[a\u00a0]\nb=secret", 2, "no-break space");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/key_values/ordinary_spellings", test_ordinary_spellings);
    g_test_add_func("/key_values/literal_values", test_literal_values);
    g_test_add_func("/key_values/faults_are_named", test_faults_are_named);
    return g_test_run();
}
