#include "daemon/image/kernel_tables.h"

#include <string.h>

enum {
    MAX_TABLE_BYTES = 64 << 20,
    BEYOND_MODULE = 1 << 30, /* no module has this much code */
    MAX_SYMBOL_NUMBER = 1 << 24,
};

void kernel_table_clear(struct kernel_table *table)
{
    g_clear_pointer(&table->bytes, g_free);
    table->size = 0;
}

static struct kernel_table copy_part(struct elf_reader *reader, const GElf_Shdr *section,
                                     uint64_t skipped, uint64_t size)
{
    struct kernel_table table = {.size = size, .address = section->sh_addr + skipped};
    if (section->sh_type == SHT_NOBITS || size > MAX_TABLE_BYTES ||
        !elf_reader_holds(reader, section->sh_offset, section->sh_size) ||
        !reservation_add(reader->reservation, size))
        return (struct kernel_table){0};
    table.bytes = g_malloc(size + 1);
    if (!elf_reader_copy(reader, table.bytes, section->sh_offset + skipped, size, NULL))
        kernel_table_clear(&table);
    return table;
}

static uint64_t address_of(const struct elf_reader *reader, const GElf_Sym *symbol, uint64_t number)
{
    if (reader->header.e_type != ET_REL)
        return symbol->st_value;
    const struct elf_section *home = elf_reader_section(reader, symbol->st_shndx);
    if (home && home->is_code)
        return home->header.sh_addr + symbol->st_value;
    return BEYOND_MODULE + number % MAX_SYMBOL_NUMBER * sizeof(uint64_t);
}

static void relocate(struct elf_reader *reader, const struct elf_section *relocations,
                     struct kernel_table *table)
{
    Elf_Data *symbols = elf_reader_table(reader, elf_reader_find(reader, ".symtab"));
    Elf_Data *list = elf_reader_table(reader, relocations);
    GElf_Rela relocation;
    for (int i = 0; symbols && list && elf_relocation_at(list, i, &relocation); i++) {
        enum relocation_kind kind = elf_relocation_kind(reader, &relocation);
        uint64_t number = GELF_R_SYM(relocation.r_info);
        size_t size = kind == RELOCATION_DISTANCE_64 ? 8 : 4;
        GElf_Sym symbol;
        if ((kind != RELOCATION_DISTANCE_32 && kind != RELOCATION_DISTANCE_64) ||
            table->size < size || relocation.r_offset > table->size - size ||
            !gelf_getsym(symbols, (int)number, &symbol))
            continue;
        uint64_t target = address_of(reader, &symbol, number) + (uint64_t)relocation.r_addend;
        uint64_t field = GUINT64_TO_LE(target - table->address - relocation.r_offset);
        memcpy(table->bytes + relocation.r_offset, &field, size);
    }
}

struct kernel_table kernel_table_of_section(struct elf_reader *reader, const char *name)
{
    const struct elf_section *section = elf_reader_find(reader, name);
    if (!section)
        return (struct kernel_table){0};
    struct kernel_table table = copy_part(reader, &section->header, 0, section->header.sh_size);
    if (reader->header.e_type != ET_REL)
        return table;
    table.address = BEYOND_MODULE / 2; /* so that a field with no relocation leads to no code */
    for (size_t i = 0; i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (header->sh_type == SHT_RELA && elf_reader_section(reader, header->sh_info) == section) {
            relocate(reader, &reader->sections[i], &table);
            break;
        }
    }
    return table;
}

struct kernel_table kernel_table_between(struct elf_reader *reader, uint64_t start, uint64_t end)
{
    for (size_t i = 0; start != 0 && start <= end && i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (header->sh_flags & SHF_ALLOC && header->sh_addr <= start &&
            end - header->sh_addr <= header->sh_size)
            return copy_part(reader, header, start - header->sh_addr, end - start);
    }
    return (struct kernel_table){0};
}

uint64_t kernel_table_target(const struct kernel_table *table, uint64_t at, size_t size)
{
    uint64_t field = 0;
    memcpy(&field, table->bytes + at, size);
    field = GUINT64_FROM_LE(field);
    return table->address + at + (size == sizeof field ? field : (uint64_t)(int32_t)field);
}

void kernel_symbols_find(struct elf_reader *reader, struct kernel_symbol *symbols, size_t count)
{
    const struct elf_section *section = elf_reader_find(reader, ".symtab");
    Elf_Data *table = elf_reader_table(reader, section);
    if (!table)
        return;
    struct elf_strings names = elf_reader_strings(reader, section->header.sh_link);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
        const char *name = elf_string_at(names, symbol.st_name);
        for (struct kernel_symbol *wanted = symbols; wanted < symbols + count; wanted++) {
            if (name[0] != wanted->name[0] || strcmp(name, wanted->name) != 0)
                continue;
            wanted->address = address_of(reader, &symbol, (uint64_t)i);
            wanted->size = symbol.st_size;
        }
    }
}
