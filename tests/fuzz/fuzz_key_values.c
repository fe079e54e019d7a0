/* A key=value file, through the reader in each of its modes. */
#include "proto/key_values.h"
#include "tests/fuzz/harness.h"

#include <string.h>

static bool check_entry(const struct key_value *entry, void *user_data,
                        GError **error G_GNUC_UNUSED)
{
    int *last_line = user_data;
    g_assert_true(entry->starts_section || *last_line > 0);
    g_assert_cmpint(entry->line, >, *last_line);
    g_assert_true(!strpbrk(entry->key, "\r\n") && !strpbrk(entry->value, "\r\n"));
    *last_line = entry->line;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int flags = 0; flags <= (KEY_VALUES_LITERAL | KEY_VALUES_FREE_TEXT); flags++) {
        g_autoptr(GError) error = NULL;
        int last_line = 0;
        int bad_line = key_values_parse(size ? (const char *)data : "", size, flags, check_entry,
                                        &last_line, &error);
        g_assert_true(error ? bad_line > last_line : bad_line == 0);
    }
    return 0;
}
