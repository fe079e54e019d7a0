#include "daemon/image/kept_names.h"

#include "daemon/base/shared_set.h"

#include <string.h>

enum {
    EMPTY_BYTES = 1024,
    BYTES_PER_ENTRY = 24, /* in a hash table */
};

/* Symbols and functions both begin with their offset. */
static guint hash_offset(const void *offset)
{
    return (guint)shared_set_first_slot(shared_set_mix(0, *(const uint64_t *)offset));
}

struct kept_names *kept_names_new(uint64_t serial)
{
    struct kept_names *kept = g_new0(struct kept_names, 1);
    kept->references = 1;
    kept->serial = serial;
    kept->size = EMPTY_BYTES;
    kept->lock = MUTEX_OF(LOCK_IMAGE_NAMES);
    kept->symbols = g_hash_table_new(hash_offset, symbols_are_equal);
    kept->functions = g_hash_table_new(hash_offset, functions_are_equal);
    return kept;
}

struct kept_names *kept_names_retain(struct kept_names *kept)
{
    kept->references++;
    return kept;
}

void kept_names_release(struct kept_names *kept)
{
    if (--kept->references > 0)
        return;
    g_free(kept->implementations);
    g_hash_table_unref(kept->symbols);
    g_hash_table_unref(kept->functions);
    arena_clear(&kept->memory);
    g_free(kept);
}

static void *copy_bytes(struct kept_names *kept, const void *bytes, size_t size)
{
    kept->size += size;
    return memcpy(arena_take(&kept->memory, size), bytes, size);
}

static struct name copy_strings(struct kept_names *kept, struct name name)
{
    const char *json = copy_bytes(kept, name.json, name.json_length + 1);
    const char *text =
        name.text == name.json ? json : copy_bytes(kept, name.text, strlen(name.text) + 1);
    return (struct name){text, json, name.json_length};
}

static const char *copy_aliases(struct kept_names *kept, const struct symbol *symbol)
{
    const char *end = NULL;
    for (struct alias alias = {0}; symbol_next_alias(symbol, &alias);)
        end = alias.name + strlen(alias.name) + 1;
    return end ? copy_bytes(kept, symbol->aliases, (size_t)(end - symbol->aliases) + 1) : NULL;
}

const struct symbol *kept_names_symbol(struct kept_names *kept, const struct symbol *symbol)
{
    WITH_MUTEX(&kept->lock);
    struct symbol *copy = g_hash_table_lookup(kept->symbols, symbol);
    if (copy)
        return copy;
    copy = copy_bytes(kept, symbol, sizeof *symbol);
    copy->name = copy_strings(kept, symbol->name);
    copy->aliases = copy_aliases(kept, symbol);
    copy->number = g_hash_table_size(kept->symbols);
    copy->keeper = kept;
    g_hash_table_add(kept->symbols, copy);
    kept->size += BYTES_PER_ENTRY;
    return copy;
}

const struct function *kept_names_function(struct kept_names *kept, const struct function *function)
{
    WITH_MUTEX(&kept->lock);
    struct function *copy = g_hash_table_lookup(kept->functions, function);
    if (copy)
        return copy;
    copy = copy_bytes(kept, function, sizeof *function);
    g_hash_table_add(kept->functions, copy);
    kept->size += BYTES_PER_ENTRY;
    return copy;
}

const struct name *kept_names_add_name(struct kept_names *kept, struct name name)
{
    name = copy_strings(kept, name);
    return copy_bytes(kept, &name, sizeof name);
}
