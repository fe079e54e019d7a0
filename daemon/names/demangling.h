/* C++ and Rust names as people write them. Workers only, as a first call waits for a helper. */
#pragma once

#include "daemon/image/image.h"

/* Sets symbol->demangled and returns it. A name that cannot be demangled is returned as it is. */
const struct name *demangling_of_symbol(const struct symbol *symbol);

/* These demangle any name from the image. The caller frees the result, which is NULL on failure. */
char *demangling_of_text(struct image *image, const char *name);
char *demangling_with_parameters(struct image *image, const char *name);
