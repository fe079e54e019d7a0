#include "client/input/code/used_names.h"

#include <glib.h>
#include <string.h>

enum {
    MAX_NAMES = 64 << 10
};

struct used_name {
    uint64_t number;
    char name[];
};

struct used_names {
    GHashTable *by_name;
};

struct used_names *used_names_new(void)
{
    struct used_names *names = g_new(struct used_names, 1);
    names->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    return names;
}

void used_names_free(struct used_names *names)
{
    g_hash_table_unref(names->by_name);
    g_free(names);
}

uint64_t *used_names_find(struct used_names *names, const char *name, uint64_t first)
{
    struct used_name *used = g_hash_table_lookup(names->by_name, name);
    if (used || g_hash_table_size(names->by_name) == MAX_NAMES)
        return used ? &used->number : NULL;
    size_t size = strlen(name) + 1;
    used = g_malloc(sizeof *used + size);
    used->number = first;
    g_hash_table_insert(names->by_name, memcpy(used->name, name, size), used);
    return &used->number;
}
