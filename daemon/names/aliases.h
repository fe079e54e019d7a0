/* A function's other names, apart from the one that samples show: Names in the interface file. */
#pragma once

#include "daemon/image/image.h"

/* All its strings are UTF-8. */
struct aliases {
    char *signature;  /* the demangled name with its parameters; or NULL */
    GPtrArray *names; /* of strings; never empty */
};

/*
 * The first is for the function that starts at the offset, and the second for an inlined function
 * with this name in DWARF. Each gives NULL if there are no other names. Workers only, as they may
 * wait for a helper process.
 */
struct aliases *aliases_of_function(struct image *image, uint64_t offset);
struct aliases *aliases_of_inlined(struct image *image, const char *name);

void aliases_free(struct aliases *aliases);
