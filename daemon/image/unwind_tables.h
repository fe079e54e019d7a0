/*
 * Reads function bounds and landing pads from .eh_frame, and from any tables that only one
 * architecture has. Workers only. The tables are found by section name, so a file with no section
 * headers has none.
 */
#pragma once

#include "daemon/image/byte_reader.h"
#include "daemon/image/elf_reader.h"

/*
 * Adds to the image's call sites and catch ranges. Returns an array of struct function, for the
 * caller to free. Damage to a table loses only the entries that it affects.
 */
GArray *unwind_tables_read(struct elf_reader *reader, struct image *image);

/* The rest is for an architecture that reads tables of its own. Addresses are as linked. */
struct unwind_tables;

/* It is empty if the file has no such section. */
struct segment unwind_tables_load_section(struct elf_reader *reader, const char *name);

/* For an address in code, or in a section that may hold call-site tables. */
struct byte_reader unwind_tables_reader_at(const struct unwind_tables *tables, uint64_t address);

/* How many bytes of code there are from the address to the end of its segment. */
uint64_t unwind_tables_code_from(const struct unwind_tables *tables, uint64_t address);

/* Returns false if that is not all code, or if there is no room. */
bool unwind_tables_add_function(struct unwind_tables *tables, uint64_t address, uint64_t size,
                                bool is_exact);

/* `lsda` is at the call-site table of the function with that start and size. */
void unwind_tables_add_call_sites(struct unwind_tables *tables, struct byte_reader lsda,
                                  uint64_t start, uint64_t size);
