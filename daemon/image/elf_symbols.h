/* Finds the names of code in an ELF symbol table. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/symbols.h"

/*
 * Adds candidates, which borrow from the reader, and sets the image's anchors. The image must have
 * its segments. Returns whether there was a full table, and not only the one for dynamic linking.
 * A damaged table costs names, and nothing else.
 */
bool elf_symbols_read(struct elf_reader *reader, struct image *image,
                      struct candidates *candidates);
