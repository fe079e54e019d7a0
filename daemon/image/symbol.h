/* The symbols and functions of an image, by file offset. */
#pragma once

#include "daemon/base/name.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct symbol {
    uint64_t offset;
    uint64_t size;
    uint64_t address; /* as linked */
    struct name name;
    const char *aliases; /* see symbol_next_alias(); or NULL */
    bool is_exact;       /* its stated size shows that it is one whole function */
    bool is_stub;
    uint8_t go_role;

    /* These are set only in the copy that a lookup gives: see kept_names.h. */
    uint32_t number; /* no other symbol of its keeper has it */
    struct kept_names *keeper;
    _Atomic(const struct name *) demangled; /* NULL until daemon/names has been asked */
};

/*
 * A symbol's aliases are packed one after another. Each is one of these bytes, and then a string.
 */
enum {
    ALIASES_END,
    ALIAS_PLAIN,
    ALIAS_RESOLVER, /* plus its mode */
};

struct alias {
    const char *name;
    bool is_resolver; /* the code picks the implementation of an indirect function */
    uint8_t mode;     /* of a resolver */
};

/*
 * Iterates over a symbol's other names. Start with a zeroed alias. If the symbol is an indirect
 * function's resolver, its own name is included.
 */
bool symbol_next_alias(const struct symbol *symbol, struct alias *alias);

/*
 * Functions do not overlap. Every symbol starts one, and none spans two symbols. One that is not
 * exact may be several functions, or part of one.
 */
struct function {
    uint64_t offset;
    uint64_t size;
    bool is_exact;
    bool is_stub;        /* a PLT entry, the PLT's header, or a linker's veneer */
    bool is_personality; /* it is the personality routine of some catch range */
};

/* These take void *, so that they can be a container's functions. */
gboolean symbols_are_equal(const void *left, const void *right);
gboolean functions_are_equal(const void *left, const void *right);
