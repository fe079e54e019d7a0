#include "daemon/names/aliases.h"

#include "daemon/image/symbols.h"
#include "daemon/names/demangling.h"
#include "daemon/names/resolvers.h"

struct collection {
    struct image *image;
    const char *own; /* the name that samples show, before demangling; or NULL */
    char *signature;
    GPtrArray *names;
    GHashTable *seen; /* a name can be there in several versions */
};

static void add_once(struct collection *collection, const char *name)
{
    if (name && g_hash_table_add(collection->seen, g_strdup(name)))
        g_ptr_array_add(collection->names, g_utf8_make_valid(name, -1));
}

static void add(struct collection *collection, const char *name)
{
    g_autofree char *signature = demangling_with_parameters(collection->image, name);
    add_once(collection, signature);
    if (signature || g_strcmp0(name, collection->own) != 0)
        add_once(collection, name);
}

static struct collection begin(struct image *image, const char *own)
{
    struct collection collection = {image, own, NULL, g_ptr_array_new_with_free_func(g_free),
                                    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    char *signature = own ? demangling_with_parameters(image, own) : NULL;
    /* The parameters can be too long to print. The name is then demangled without them. */
    if (own && !signature)
        signature = demangling_of_text(image, own);
    if (signature) {
        collection.signature = g_utf8_make_valid(signature, -1);
        g_hash_table_add(collection.seen, signature);
        add_once(&collection, own);
    }
    return collection;
}

void aliases_free(struct aliases *aliases)
{
    if (!aliases)
        return;
    g_free(aliases->signature);
    g_ptr_array_unref(aliases->names);
    g_free(aliases);
}

static struct aliases *finish(struct collection *collection)
{
    g_hash_table_unref(collection->seen);
    struct aliases *aliases = g_new(struct aliases, 1);
    *aliases = (struct aliases){collection->signature, collection->names};
    if (aliases->names->len == 0)
        g_clear_pointer(&aliases, aliases_free);
    return aliases;
}

struct aliases *aliases_of_function(struct image *image, uint64_t offset)
{
    const struct symbol *symbol = image_symbol_at(image, offset);
    struct collection collection = begin(image, symbol ? symbol->name.text : NULL);
    for (struct alias alias = {0}; symbol && symbol_next_alias(symbol, &alias);)
        add(&collection, alias.name);
    g_autoptr(GPtrArray) resolvers = g_ptr_array_new();
    resolvers_of(image, symbol ? symbol->offset : offset, resolvers);
    for (guint i = 0; i < resolvers->len; i++) {
        for (struct alias alias = {0}; symbol_next_alias(resolvers->pdata[i], &alias);) {
            if (alias.is_resolver)
                add(&collection, alias.name);
        }
    }
    return finish(&collection);
}

struct aliases *aliases_of_inlined(struct image *image, const char *name)
{
    struct collection collection = begin(image, name);
    return finish(&collection);
}
