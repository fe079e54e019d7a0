#include "daemon/names/aliases.h"

#include "daemon/image/symbols.h"
#include "daemon/names/demangling.h"
#include "daemon/names/resolvers.h"
#include "proto/wire.h"

struct collection {
    struct image *image;
    const char *own; /* or NULL */
    json_t *signature;
    json_t *aliases;
    GHashTable *seen; /* a name can be there in several versions */
};

static void add_once(struct collection *collection, const char *name)
{
    if (name && g_hash_table_add(collection->seen, g_strdup(name)))
        json_array_append_new(collection->aliases, wire_text(name));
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
    struct collection collection = {image, own, NULL, json_array(),
                                    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    char *signature = own ? demangling_with_parameters(image, own) : NULL;
    /* A name's parameters can be too long to print. */
    if (own && !signature)
        signature = demangling_of_text(image, own);
    if (signature) {
        collection.signature = wire_text(signature);
        g_hash_table_add(collection.seen, signature);
        add_once(&collection, own);
    }
    return collection;
}

static json_t *finish(struct collection *collection)
{
    g_hash_table_unref(collection->seen);
    if (json_array_size(collection->aliases) > 0)
        return json_pack("{so* so}", "signature", collection->signature, "aliases",
                         collection->aliases);
    json_decref(collection->aliases);
    return NULL;
}

json_t *aliases_of_function(struct image *image, uint64_t offset)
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

json_t *aliases_of_inlined(struct image *image, const char *name)
{
    struct collection collection = begin(image, name);
    return finish(&collection);
}
