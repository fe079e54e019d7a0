/*
 * Copies of the symbols and functions that have been looked up in an image. Lookups give only these
 * copies, and never an entry of the image's own tables. So stacks and profiles may go on pointing
 * at them when the image has been freed, and names that nothing has used go with the image.
 *
 * Any thread may call. A copy lives as long as its keeper.
 */
#pragma once

#include "daemon/base/arena.h"
#include "daemon/base/lock.h"
#include "daemon/image/symbol.h"

struct kept_names {
    uint64_t serial; /* that of the first image that it served */
    _Atomic size_t size;

    /* These are for daemon/names. */
    atomic_uint demangling_failures;
    struct mutex lock;     /* for all that follows */
    size_t demangled_size; /* of the names that have been demangled */
    size_t mangled_size;   /* of all the image's names */
    char *implementations; /* see resolvers_keep(); or NULL */

    /* The rest is private. */
    atomic_uint references;
    struct arena memory;
    GHashTable *symbols;
    GHashTable *functions;
};

struct kept_names *kept_names_new(uint64_t serial);
struct kept_names *kept_names_retain(struct kept_names *kept);
void kept_names_release(struct kept_names *kept);

/* These find the copy that is equal to the argument, or else make it. */
const struct symbol *kept_names_symbol(struct kept_names *kept, const struct symbol *symbol);
const struct function *kept_names_function(struct kept_names *kept,
                                           const struct function *function);

/* Copies a name and its strings. Hold the lock. */
const struct name *kept_names_add_name(struct kept_names *kept, struct name name);
