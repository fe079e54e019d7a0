/*
 * What a client is told of a place in code, beyond its address. For workers: the first question
 * about a place may wait for a helper process.
 */
#pragma once

#include "daemon/names/demangling.h"
#include "daemon/names/disassembly.h"

/* As Naming in the interface file. */
struct naming {
    bool demangle;
    bool srcline;
    bool inlined;
    bool insn;
    bool disasm;
};

/* The name to show, which lives as long as the symbol. This is called for every sample. */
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

/* A function that was inlined, and the line in it. Either is NULL if it is not known. */
struct source_frame {
    const char *function;
    const char *line; /* as "file:number" */
};

/*
 * The details of one point that a naming asks for. The others, and unknown ones, are NULL or 0. It
 * starts zeroed, and can be used again for many points. Its strings last until it is next filled or
 * cleared.
 */
struct code_details {
    bool has_lines; /* the image's DWARF covers the point */
    /* The innermost line; or, if inlined frames are asked for, the line in the function around
     * them. */
    const char *line;
    struct source_frame *inlined; /* innermost first */
    size_t inlined_count;

    /* Only a sampled point has these. */
    uint8_t bytes[INSTRUCTION_MAX_BYTES];
    size_t size;
    const char *disassembly;

    /* The rest is private. */
    size_t inlined_capacity;
    GString *line_text;
    GString *disassembly_text;
};

void code_details_find(struct code_details *details, const struct naming *naming,
                       const struct code_point *point);
void code_details_clear(struct code_details *details);
