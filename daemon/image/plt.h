/* Names the entries of an ELF file's procedure linkage tables. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/symbols.h"

/* The code of one table. */
struct plt_table {
    const uint8_t *bytes;
    uint64_t size;
    uint64_t offset;
    uint64_t address;
};

struct plt_entry {
    uint64_t start; /* from the table's start */
    uint64_t slot;  /* the address of its GOT slot; 0 for code that is no entry */
};

/* Adds candidates to those from the symbol tables. */
void plt_read(struct elf_reader *reader, const struct image *image, struct candidates *candidates);
