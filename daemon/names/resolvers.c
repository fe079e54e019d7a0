#include "daemon/names/resolvers.h"

#include "daemon/arch/arch.h"
#include "daemon/image/functions.h"
#include "daemon/image/symbols.h"
#include "daemon/names/memo.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_LIST_BYTES = 64 << 10
};

/* Code with neither a name nor exact bounds may be several functions, so it does not count. */
static void add_implementation(const struct image *image, const struct symbol *resolver,
                               uint64_t address, GString *list)
{
    const struct segment *segment = image_segment_at_address(image, address);
    if (!segment || list->len >= MAX_LIST_BYTES)
        return;
    uint64_t offset = segment->offset + (address - segment->address);
    const struct function *function = image_function_at(image, offset);
    if (function && function->offset == offset && !function->is_stub &&
        (function->is_exact || image_symbol_at(image, offset)))
        g_string_append_printf(list, ";%" PRIx64 ":%" PRIx64, offset, resolver->offset);
}

/*
 * If the symbol is a resolver, appends ";IMPLEMENTATION:RESOLVER", as offsets in hexadecimal, for
 * each function that it may return.
 */
static void list_implementations(const struct image *image, const struct symbol *symbol,
                                 GString *list)
{
    struct alias alias = {0};
    while (!alias.is_resolver) {
        if (!symbol_next_alias(symbol, &alias))
            return;
    }
    image_symbol_at(image, symbol->offset); /* so that an outline has it too */
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
    arch_of(alias.mode)->scan_resolver(image, symbol, alias.mode, addresses);
    for (guint i = 0; i < addresses->len; i++)
        add_implementation(image, symbol, g_array_index(addresses, uint64_t, i), list);
}

static GString *list_all(const struct image *image)
{
    GString *list = g_string_new(NULL);
    struct memo_key key = {.subject = image->serial, .form = MEMO_IMPLEMENTATIONS};
    if (image->is_outline) {
        WITH_MUTEX(&image->kept->lock);
        g_string_assign(list, image->kept->implementations ?: "");
    } else if (!memo_recall(key, list)) {
        for (guint i = 0; i < image->symbols->len; i++)
            list_implementations(image, &g_array_index(image->symbols, struct symbol, i), list);
        memo_keep(key, list->str);
    }
    return list;
}

void resolvers_keep(const struct image *image)
{
    g_autoptr(GString) list = list_all(image);
    WITH_MUTEX(&image->kept->lock);
    g_free(image->kept->implementations);
    image->kept->implementations = list->len > 0 ? g_strdup(list->str) : NULL;
}

void resolvers_of(const struct image *image, uint64_t offset, GPtrArray *symbols)
{
    g_autoptr(GString) list = list_all(image);
    if (list->len == 0)
        return;
    g_autofree char *wanted = g_strdup_printf(";%" PRIx64 ":", offset);
    for (char *at = list->str; (at = strstr(at, wanted));) {
        const struct symbol *resolver =
            image_symbol_at(image, g_ascii_strtoull(at + strlen(wanted), &at, 16));
        if (resolver)
            g_ptr_array_add(symbols, (void *)resolver);
    }
}
