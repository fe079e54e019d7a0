#include "client/forward/canonical.h"

#include "proto/wire.h"

static int compare_texts(const void *one, const void *other, void *user_data G_GNUC_UNUSED)
{
    return strcmp(one, other);
}

static json_t *as_set(const json_t *list)
{
    g_autoptr(GTree) entries = g_tree_new_full(compare_texts, NULL, g_free, NULL);
    for (size_t i = 0; i < json_array_size(list); i++)
        g_tree_insert(entries, canonical_text(json_array_get(list, i)), json_array_get(list, i));
    json_t *set = json_array();
    for (GTreeNode *node = g_tree_node_first(entries); node; node = g_tree_node_next(node))
        json_array_append(set, g_tree_node_value(node));
    return set;
}

char *canonical_text(json_t *value)
{
    g_autoptr(json_t) copy = json_copy(value);
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach(value, key, member) {
        if (json_is_array(member))
            json_object_set_new(copy, key, as_set(member));
    }
    char *text = json_dumps(copy, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    char *result = g_strdup(text);
    free(text);
    return result;
}
