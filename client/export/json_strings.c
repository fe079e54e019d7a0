#include "client/export/json_strings.h"

#include "proto/wire.h"

GHashTable *json_strings_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, free);
}

void json_strings_write(GHashTable *strings, struct output *output, const char *text)
{
    char *json = g_hash_table_lookup(strings, text);
    if (!json) {
        g_autoptr(json_t) string = wire_text(text);
        json = json_dumps(string, JSON_ENCODE_ANY);
        g_hash_table_insert(strings, (char *)text, json);
    }
    output_json_text(output, json, strlen(json));
}
