#include "daemon/replay/samples/symbol_filter.h"

#include "daemon/names/aliases.h"
#include "daemon/names/naming.h"
#include "proto/spelling.h"
#include "proto/wire.h"

enum {
    VERDICTS = 1 << 15,
    NUMBER_BITS = 28,
};

struct symbol_filter {
    Spellings *spellings;
    /* Each is a function's key and then a bit for its verdict, so no lock is needed; or 0. */
    _Atomic uint64_t verdicts[VERDICTS];
};

struct symbol_filter *symbol_filter_new(GHashTable *typed)
{
    struct symbol_filter *filter = g_new0(struct symbol_filter, 1);
    filter->spellings = spellings_new();
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, typed);
    for (void *name = NULL; g_hash_table_iter_next(&entries, &name, NULL);)
        spellings_add(filter->spellings, name);
    return filter;
}

void symbol_filter_free(struct symbol_filter *filter)
{
    if (filter)
        spellings_free(filter->spellings);
    g_free(filter);
}

static bool matches_any_name(const Spellings *spellings, struct image *image,
                             const struct symbol *symbol, uint64_t offset)
{
    g_autoptr(json_t) names = aliases_of_function(image, offset);
    const json_t *aliases = json_object_get(names, "aliases");
    for (size_t i = 0; i < json_array_size(aliases); i++) {
        if (spellings_match(spellings, json_string_value(json_array_get(aliases, i)), NULL))
            return true;
    }
    const char *signature = json_string_value(json_object_get(names, "signature"));
    return symbol && spellings_match(
                         spellings, naming_symbol(&(struct naming){.demangle = true}, symbol)->text,
                         signature);
}

/* `number` tells apart the image's symbols and functions. */
static bool cached_verdict(struct symbol_filter *filter, struct image *image, uint64_t number,
                           const struct symbol *symbol, uint64_t offset)
{
    /* Not an address, which another image may get while the filter lasts. */
    uint64_t key = image->serial << NUMBER_BITS | number;
    _Atomic uint64_t *slot = &filter->verdicts[(number + image->serial * 0x9e37) % VERDICTS];
    uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 1 == key)
        return known & 1;
    bool is_taken = matches_any_name(filter->spellings, image, symbol, offset);
    atomic_store_explicit(slot, key << 1 | is_taken, memory_order_relaxed);
    return is_taken;
}

bool symbol_filter_takes_named(struct symbol_filter *filter, const struct symbol *symbol)
{
    const struct symbol *first = (const void *)symbol->image->symbols->data;
    return cached_verdict(filter, symbol->image, symbol - first, symbol, symbol->offset);
}

bool symbol_filter_takes_unnamed(struct symbol_filter *filter, struct image *image,
                                 const struct function *function)
{
    const struct function *first = (const void *)image->functions->data;
    return cached_verdict(filter, image, image->symbols->len + (function - first), NULL,
                          function->offset);
}
