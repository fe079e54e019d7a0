/*
 * Finds which indirect function, or "ifunc", a function implements. ELF names only the resolver
 * that picks among the implementations, so they are found in its code. Workers only.
 */
#pragma once

#include "daemon/image/image.h"

/* Adds the symbols of the resolvers that take the address of the function at this offset. */
void resolvers_of(const struct image *image, uint64_t offset, GPtrArray *symbols);

/* Call before making the image's outline, which will have no code to find them in. */
void resolvers_keep(const struct image *image);
