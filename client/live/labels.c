#include "client/live/labels.h"

#include <stdbool.h>

#include "proto/wire.h"

static char *name_for(const char *prefix, const char *key, const char *const *reserved)
{
    g_autofree char *name =
        g_strcanon(g_strconcat(prefix, key, NULL), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    bool is_allowed = *name && !g_ascii_isdigit(*name) && !g_str_has_prefix(name, "__") &&
                      !g_strv_contains(reserved, name);
    return g_strconcat(is_allowed ? "" : "label_", name, NULL);
}

static int compare_keys(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void add_numbered(json_t *labels, const char *name, json_t *value)
{
    g_autoptr(GString) unused = g_string_new(name);
    for (unsigned number = 2; json_object_get(labels, unused->str); number++)
        g_string_printf(unused, "%s_%u", name, number);
    json_object_set(labels, unused->str, value);
}

void labels_add(json_t *labels, const char *prefix, json_t *source, const char *const *reserved)
{
    /*
     * A key that needs no change keeps its name. The others are sorted, so that their numbers do
     * not depend on their order.
     */
    g_autoptr(json_t) named = json_object();
    g_autoptr(GPtrArray) changed = g_ptr_array_new();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(source, key, value) {
        g_autofree char *name = name_for(prefix, key, reserved);
        if (json_string_length(value) == 0)
            continue;
        if (g_str_equal(name + strlen(prefix), key))
            json_object_set(named, name, value);
        else
            g_ptr_array_add(changed, (void *)key);
    }
    g_ptr_array_sort(changed, compare_keys);
    for (guint i = 0; i < changed->len; i++) {
        g_autofree char *name = name_for(prefix, changed->pdata[i], reserved);
        add_numbered(named, name, json_object_get(source, changed->pdata[i]));
    }
    json_object_update_missing(labels, named);
}
