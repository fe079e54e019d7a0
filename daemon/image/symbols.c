#include "daemon/image/symbols.h"

#include "daemon/arch/arch.h"
#include "daemon/image/ranges.h"

#include <string.h>

enum {
    RESERVATION_STEP = 16 << 10
};

struct candidates candidates_new(struct reservation *reservation)
{
    return (struct candidates){
        .list = g_array_new(false, false, sizeof(struct candidate)),
        .names = g_string_chunk_new(4096),
        .reservation = reservation,
    };
}

void candidates_clear(struct candidates *candidates)
{
    g_array_unref(candidates->list);
    g_string_chunk_free(candidates->names);
}

bool candidates_add(struct candidates *candidates, struct candidate candidate, const char *suffix)
{
    size_t length = strnlen(candidate.name, SYMBOL_MAX_NAME);
    candidates->unreserved += sizeof candidate + sizeof(struct symbol) + 2 * length;
    if (candidates->unreserved >= RESERVATION_STEP) {
        if (!reservation_add(candidates->reservation, candidates->unreserved))
            return false;
        candidates->unreserved = 0;
    }
    if (*suffix || candidate.name[length]) {
        g_autofree char *name = g_strdup_printf("%.*s%s", (int)length, candidate.name, suffix);
        candidate.name = g_string_chunk_insert(candidates->names, name);
    }
    g_array_append_val(candidates->list, candidate);
    return true;
}

/* Such as glibc's "mmap64" and GCC's "run.localalias". */
static bool is_variant(const char *name)
{
    return g_str_has_suffix(name, "64") || strchr(name, '.');
}

int candidates_compare(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    int order = !a->size - !b->size;
    order = order ?: b->rank - a->rank;
    /* A library's public name is often a weak alias of a strong one with underscores. */
    order = order ?: (int)strspn(a->name, "_") - (int)strspn(b->name, "_");
    order = order ?: is_variant(a->name) - is_variant(b->name);
    order = order ?: b->strength - a->strength;
    order = order ?: (int)strlen(a->name) - (int)strlen(b->name);
    return order ?: strcmp(a->name, b->name);
}

static const char *keep_aliases(struct image *image, const struct candidate *first,
                                const struct candidate *end, GString *packed)
{
    g_string_truncate(packed, 0);
    const struct candidate *alias = first + !first->is_resolver;
    for (; alias < end && alias->offset == first->offset; alias++) {
        g_string_append_c(packed,
                          (char)(alias->is_resolver ? ALIAS_RESOLVER + alias->mode : ALIAS_PLAIN));
        g_string_append_c(g_string_append(packed, alias->name), '\0');
    }
    image->string_bytes += packed->len;
    return packed->len ? g_string_chunk_insert_len(image->strings, packed->str, (gssize)packed->len)
                       : NULL;
}

/* Raw memory does not say which architecture it is of, so each is asked. */
static bool is_veneer(const char *name)
{
    for (const struct arch *arch = NULL; (arch = arch_next(arch));) {
        if (arch->is_veneer(name))
            return true;
    }
    return false;
}

void symbols_settle(struct image *image, struct candidates *candidates)
{
    GArray *list = candidates->list;
    ranges_sort(list, candidates_compare);
    g_autoptr(GString) packed = g_string_new(NULL);
    /* As in kallsyms, each symbol of a kernel runs to the next, whatever its size says. */
    bool kernel = image->anchors[ANCHOR_TEXT] || image->anchors[ANCHOR_STEXT];
    struct symbol *previous = NULL;
    uint64_t previous_size = 0; /* as declared */
    for (guint i = 0; i < list->len; i++) {
        const struct candidate *candidate = &g_array_index(list, struct candidate, i);
        if (previous && candidate->offset - previous->offset < previous->size) {
            bool label_in_function = !kernel && previous_size && !candidate->size;
            if (candidate->offset == previous->offset || label_in_function)
                continue;
            previous->size = candidate->offset - previous->offset;
            previous->is_exact &= previous_size <= previous->size;
        }
        bool sized = !kernel && candidate->size;
        struct symbol symbol = {
            .offset = candidate->offset,
            .size = sized ? MIN(candidate->size, candidate->room) : candidate->room,
            .address = candidate->address,
            .name = name_make(image->strings, candidate->name),
            .aliases = keep_aliases(image, candidate, candidate + (list->len - i), packed),
            .is_exact = candidate->size && candidate->size <= candidate->room,
            .is_stub = candidate->is_stub || is_veneer(candidate->name),
        };
        /* Escaping can make a name several times as long as was reserved for it. */
        size_t bytes = symbol.name.json_length + 1;
        image->string_bytes += bytes;
        if (symbol.name.json != symbol.name.text &&
            !reservation_add(candidates->reservation, bytes))
            return;
        g_array_append_val(image->symbols, symbol);
        previous = &g_array_index(image->symbols, struct symbol, image->symbols->len - 1);
        previous_size = candidate->size;
    }
}
