#include "daemon/replay/sink/symbol_filter.h"

#include "daemon/image/ranges.h"
#include "daemon/names/aliases.h"
#include "daemon/names/naming.h"
#include "proto/spelling.h"

enum {
    VERDICTS = 1 << 15,
    NUMBER_BITS = 28,
};

struct symbol_filter {
    struct spellings *spellings;
    /* Each is 0, or a function's key with its verdict in the low bit. So no lock is needed. */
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

static bool matches_any_name(const struct spellings *spellings, struct image *image,
                             const struct symbol *symbol, uint64_t offset)
{
    struct aliases *aliases = aliases_of_function(image, offset);
    bool matches = false;
    for (guint i = 0; aliases && !matches && i < aliases->names->len; i++)
        matches = spellings_match(spellings, aliases->names->pdata[i], NULL);
    if (!matches && symbol) {
        const struct name *shown = naming_symbol(&(struct naming){.demangle = true}, symbol);
        matches = spellings_match(spellings, shown->text, aliases ? aliases->signature : NULL);
    }
    aliases_free(aliases);
    return matches;
}

/* Keys have serials, because another image may later get this one's address. */
static uint64_t key_of(uint64_t serial, size_t number, bool is_symbol)
{
    return serial << NUMBER_BITS | number << 1 | is_symbol;
}

static bool cached_verdict(struct symbol_filter *filter, struct image *image, uint64_t key,
                           const struct symbol *symbol, uint64_t offset)
{
    _Atomic uint64_t *slot = &filter->verdicts[(key + (key >> NUMBER_BITS) * 0x9e37) % VERDICTS];
    uint64_t known = atomic_load_explicit(slot, memory_order_relaxed);
    if (known >> 1 == key)
        return known & 1;
    bool is_taken = matches_any_name(filter->spellings, image, symbol, offset);
    atomic_store_explicit(slot, key << 1 | is_taken, memory_order_relaxed);
    return is_taken;
}

bool symbol_filter_takes_named(struct symbol_filter *filter, struct image *image,
                               const struct symbol *symbol)
{
    return cached_verdict(filter, image, key_of(symbol->keeper->serial, symbol->number, true),
                          symbol, symbol->offset);
}

bool symbol_filter_takes_unnamed(struct symbol_filter *filter, struct image *image,
                                 const struct function *function)
{
    const struct function *first = (const void *)image->functions->data;
    const struct function *entry = ranges_find(image->functions, sizeof *entry, function->offset);
    if (!entry) /* an outline has no table to give it a number */
        return matches_any_name(filter->spellings, image, NULL, function->offset);
    return cached_verdict(filter, image, key_of(image->serial, (size_t)(entry - first), false),
                          NULL, entry->offset);
}
