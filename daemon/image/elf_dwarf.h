/* Picks the DWARF that source lines need out of an ELF file. Workers only. */
#pragma once

#include "daemon/image/debug_info.h"
#include "daemon/image/elf_reader.h"

bool elf_dwarf_is_in(const struct elf_reader *reader);

/* The caller owns the result. NULL if the file has no usable DWARF, or the reservation runs out. */
struct debug_info *elf_dwarf_read(const struct elf_reader *reader);
