/*
 * Finds the names and bounds of a Go program's functions in .gopclntab, the table that its runtime
 * uses. Source lines are not read from it. Workers only.
 */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/symbols.h"

/*
 * Adds candidates, which borrow from the reader, unless Go's functions already have some. The image
 * must have its segments. A damaged table costs names, and nothing else.
 */
void go_symbols_read(struct elf_reader *reader, const struct image *image,
                     struct candidates *candidates);
