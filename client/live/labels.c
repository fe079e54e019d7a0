#include "client/live/labels.h"

#include <glib.h>

void labels_add(json_t *labels, const char *prefix, json_t *source)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(source, key, value) {
        g_autoptr(GString) name = g_string_new(prefix);
        g_string_append(name, key);
        g_strcanon(name->str, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
        if (name->len == 0 || g_ascii_isdigit(name->str[0]) || g_str_has_prefix(name->str, "__"))
            g_string_prepend(name, "label_");
        if (json_string_length(value) > 0 && !json_object_get(labels, name->str))
            json_object_set(labels, name->str, value);
    }
}
