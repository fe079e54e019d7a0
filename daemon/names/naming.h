/*
 * What a client is told of a place in code, beyond its address. For workers: the first question
 * about a place may wait for a helper process.
 */
#pragma once

#include "daemon/names/code_point.h"
#include "daemon/names/demangling.h"

#include <jansson.h>

/* As Naming in the interface file. */
struct naming {
    bool demangle;
    bool srcline;
    bool inlined;
    bool insn;
    bool disasm;
};

/* It lives as long as the symbol. This is called for every sample. */
static inline const struct name *naming_symbol(const struct naming *naming,
                                               const struct symbol *symbol)
{
    if (!naming->demangle)
        return &symbol->name;
    const struct name *name = atomic_load_explicit(&symbol->demangled, memory_order_acquire);
    return G_LIKELY(name) ? name : demangling_of_symbol(symbol);
}

static inline bool naming_wants_details(const struct naming *naming)
{
    return naming->srcline || naming->inlined || naming->insn || naming->disasm;
}

/* Sets the fields that the naming asks for: srcline, inlined, insn and disasm. */
void naming_set_details(const struct naming *naming, const struct code_point *point,
                        json_t *object);

/* Appends the same fields as JSON text, each after a comma. */
void naming_append_details(const struct naming *naming, const struct code_point *point,
                           GString *text);
