/*
 * Linkers differ in the size and order of entries, so each is recognised by its instructions, and
 * named after the relocation of the GOT slot that it jumps through.
 */
#include "daemon/image/plt.h"

#include <string.h>

#define MAX_ENTRIES (1 << 18)

/* Adds to a table of names by slot. `resolvers` has candidates by address. */
static void name_slots(struct elf_reader *reader, const struct elf_section *section,
                       GHashTable *resolvers, GHashTable *slots)
{
    const struct elf_section *linked =
        section ? elf_reader_section(reader, section->header.sh_link) : NULL;
    Elf_Data *symbols = elf_reader_table(reader, linked);
    struct elf_strings names = elf_reader_strings(reader, linked ? linked->header.sh_link : 0);
    Elf_Data *table = elf_reader_table(reader, section);
    GElf_Rela relocation;
    for (int i = 0; i < MAX_ENTRIES && elf_relocation_at(table, i, &relocation); i++) {
        GElf_Sym symbol;
        const struct candidate *resolver = NULL;
        if (elf_relocation_kind(reader, &relocation) == RELOCATION_RESOLVED)
            resolver = g_hash_table_lookup(resolvers, GSIZE_TO_POINTER(relocation.r_addend));
        const char *name = NULL;
        if (resolver)
            name = resolver->name;
        else if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            name = elf_string_at(names, symbol.st_name);
        if (name && name[0])
            g_hash_table_insert(slots, GSIZE_TO_POINTER(relocation.r_offset), (char *)name);
    }
}

static void name_entries(const struct elf_reader *reader, const struct plt_table *table,
                         const char *table_name, GHashTable *slots, struct candidates *candidates)
{
    struct plt_entry open = {0};
    for (uint64_t at = 0; open.start < table->size; at += reader->arch->plt_alignment) {
        struct plt_entry next = {.start = table->size};
        if (at < table->size &&
            !reader->arch->match_plt_entry(reader->header.e_machine, table, at, &next))
            continue;
        const char *callee = g_hash_table_lookup(slots, GSIZE_TO_POINTER(open.slot));
        struct candidate candidate = {
            .offset = table->offset + open.start,
            .address = table->address + open.start,
            .size = next.start - open.start,
            .room = next.start - open.start,
            .name = callee ? callee : table_name,
            .is_stub = true,
        };
        if (candidate.size && !candidates_add(candidates, candidate, callee ? "@plt" : ""))
            return;
        open = next;
    }
}

void plt_read(struct elf_reader *reader, const struct image *image, struct candidates *candidates)
{
    static const char *const relocations[] = {".rela.plt", ".rel.plt", ".rela.iplt"};
    const char *const *tables = reader->arch->plt_sections;
    g_autoptr(GHashTable) slots = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) resolvers = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < candidates->list->len; i++) {
        const struct candidate *candidate = &g_array_index(candidates->list, struct candidate, i);
        if (!candidate->is_resolver || g_hash_table_size(resolvers) >= MAX_ENTRIES)
            continue;
        void *address = GSIZE_TO_POINTER(candidate->address);
        const struct candidate *alias = g_hash_table_lookup(resolvers, address);
        if (!alias || candidates_compare(candidate, alias) < 0)
            g_hash_table_insert(resolvers, address, (void *)candidate);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(relocations); i++)
        name_slots(reader, elf_reader_find(reader, relocations[i]), resolvers, slots);
    for (size_t i = 0; i < G_N_ELEMENTS(reader->arch->plt_sections) && tables[i]; i++) {
        const struct elf_section *section = elf_reader_find(reader, tables[i]);
        const struct segment *segment =
            section ? image_segment_at_address(image, section->header.sh_addr) : NULL;
        if (!segment)
            continue;
        uint64_t within = section->header.sh_addr - segment->address;
        struct plt_table table = {segment->bytes + within,
                                  MIN(section->header.sh_size, segment->size - within),
                                  segment->offset + within, section->header.sh_addr};
        name_entries(reader, &table, tables[i], slots, candidates);
    }
}
