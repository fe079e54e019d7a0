#include "daemon/image/symbol.h"

#include <string.h>

bool symbol_next_alias(const struct symbol *symbol, struct alias *alias)
{
    const char *next = alias->name ? alias->name + strlen(alias->name) + 1 : symbol->aliases;
    if (!next || *next == ALIASES_END)
        return false;
    bool is_resolver = *next >= ALIAS_RESOLVER;
    *alias =
        (struct alias){next + 1, is_resolver, (uint8_t)(is_resolver ? *next - ALIAS_RESOLVER : 0)};
    return true;
}

static bool same_aliases(const struct symbol *a, const struct symbol *b)
{
    struct alias left = {0};
    struct alias right = {0};
    while (symbol_next_alias(a, &left)) {
        if (!symbol_next_alias(b, &right) || left.is_resolver != right.is_resolver ||
            left.mode != right.mode || strcmp(left.name, right.name) != 0)
            return false;
    }
    return !symbol_next_alias(b, &right);
}

gboolean symbols_are_equal(const void *left, const void *right)
{
    const struct symbol *a = left;
    const struct symbol *b = right;
    return a->offset == b->offset && a->size == b->size && a->address == b->address &&
           a->is_exact == b->is_exact && a->is_stub == b->is_stub && a->go_role == b->go_role &&
           strcmp(a->name.text, b->name.text) == 0 && same_aliases(a, b);
}

gboolean functions_are_equal(const void *left, const void *right)
{
    const struct function *a = left;
    const struct function *b = right;
    return a->offset == b->offset && a->size == b->size && a->is_exact == b->is_exact &&
           a->is_stub == b->is_stub && a->is_personality == b->is_personality;
}
