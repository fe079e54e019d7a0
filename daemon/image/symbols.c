#include "daemon/image/symbols.h"

#include <string.h>

enum {
    LOAN_STEP = 16 << 10
};

struct candidates candidates_new(struct loan *loan)
{
    return (struct candidates){
        .list = g_array_new(false, false, sizeof(struct candidate)),
        .names = g_string_chunk_new(4096),
        .loan = loan,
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
    candidates->unpaid += sizeof candidate + sizeof(struct symbol) + 2 * length;
    if (candidates->unpaid >= LOAN_STEP) {
        if (!loan_take(candidates->loan, candidates->unpaid))
            return false;
        candidates->unpaid = 0;
    }
    if (*suffix || candidate.name[length]) {
        g_autofree char *name = g_strdup_printf("%.*s%s", (int)length, candidate.name, suffix);
        candidate.name = g_string_chunk_insert(candidates->names, name);
    }
    g_array_append_val(candidates->list, candidate);
    return true;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (!a->size != !b->size)
        return a->size ? -1 : 1;
    if (a->rank != b->rank)
        return b->rank - a->rank;
    size_t a_underscores = strspn(a->name, "_");
    size_t b_underscores = strspn(b->name, "_");
    if (a_underscores != b_underscores)
        return a_underscores < b_underscores ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* By the names that GNU ld and LLD give them. */
static bool is_veneer(const char *name)
{
    if (!g_str_has_prefix(name, "__"))
        return false;
    if (g_str_has_prefix(name, "__AArch64") || g_str_has_prefix(name, "__ARM") ||
        g_str_has_prefix(name, "__Thumb"))
        return strstr(name, "Thunk_");
    return g_str_has_suffix(name, "_veneer") || g_str_has_suffix(name, "_from_thumb") ||
           g_str_has_suffix(name, "_from_arm");
}

void symbols_settle(struct image *image, struct candidates *candidates)
{
    GArray *list = candidates->list;
    g_array_sort(list, compare_candidates);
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
            .image = image,
            .is_exact = candidate->size && candidate->size <= candidate->room,
            .is_stub = candidate->is_stub || is_veneer(candidate->name),
        };
        /* Escaping can make a name several times as long as was paid for. */
        size_t bytes = symbol.name.json_length + 1;
        image->string_bytes += bytes;
        if (symbol.name.json != symbol.name.text && !loan_take(candidates->loan, bytes))
            return;
        g_array_append_val(image->symbols, symbol);
        previous = &g_array_index(image->symbols, struct symbol, image->symbols->len - 1);
        previous_size = candidate->size;
    }
}
