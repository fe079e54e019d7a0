/* Gets at the tables in which a vmlinux or a module lists where it is patched. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"

/* A copy of such a table. Each field that points somewhere holds the distance from itself. */
typedef struct kernel_table {
    uint8_t *bytes; /* NULL if there is no such table */
    uint64_t size;
    uint64_t address;
} KernelTable;

void kernel_table_clear(struct kernel_table *table);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(KernelTable, kernel_table_clear)

/* The section of that name. A module must have been laid out, and its table is relocated. */
struct kernel_table kernel_table_of_section(struct elf_reader *reader, const char *name);

/* Part of some section of a vmlinux. */
struct kernel_table kernel_table_between(struct elf_reader *reader, uint64_t start, uint64_t end);

/* Where the field of 4 or 8 bytes points. */
uint64_t kernel_table_target(const struct kernel_table *table, uint64_t at, size_t size);

/*
 * A symbol to look up by name. Its address stays 0 if it is absent. A symbol outside a module's
 * code gets a made-up address, the same one that the module's relocated tables use.
 */
struct kernel_symbol {
    const char *name;
    uint64_t address;
    uint64_t size;
};
void kernel_symbols_find(struct elf_reader *reader, struct kernel_symbol *symbols, size_t count);
