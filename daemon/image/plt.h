/* Names the entries of an ELF file's procedure linkage tables. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/symbols.h"

/* Adds candidates to those from the symbol tables. */
void plt_read(struct elf_reader *reader, const struct image *image, struct candidates *candidates);
