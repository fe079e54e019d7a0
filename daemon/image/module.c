#include "daemon/image/module.h"

#include "daemon/base/fault.h"

#include <string.h>

enum {
    MAX_MODULE_CODE = 256 << 20,
    MAX_ALIGNMENT = 64 << 10,
    BRANCH_BYTES = 4, /* see RELOCATION_BRANCH */
};

static bool is_relocation_section(const struct elf_section *section)
{
    return section->header.sh_type == SHT_RELA || section->header.sh_type == SHT_REL;
}

/* Whether .exit sections stay loaded. A kernel that cannot unload modules frees them with .init. */
static bool keeps_exit_code(struct elf_reader *reader)
{
    const struct elf_section *section = elf_reader_find(reader, ".modinfo");
    const uint8_t *facts = elf_reader_bytes(reader, section);
    return !facts || !memmem(facts, section->header.sh_size, "vermagic=", strlen("vermagic=")) ||
           memmem(facts, section->header.sh_size, "mod_unload", strlen("mod_unload"));
}

/* Counts the relocations in code sections, from the sizes of their tables. */
static uint64_t count_relocations(const struct elf_reader *reader)
{
    uint64_t count = 0;
    for (size_t i = 0; i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        const struct elf_section *code = elf_reader_section(reader, header->sh_info);
        if (is_relocation_section(&reader->sections[i]) && code && code->is_code)
            count += MIN(header->sh_size, MAX_MODULE_CODE) /
                     (header->sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf32_Rel));
    }
    return count;
}

static uint64_t align_up(uint64_t value, uint64_t alignment)
{
    alignment = CLAMP(alignment, 1, MAX_ALIGNMENT);
    return (value + alignment - 1) / alignment * alignment;
}

/*
 * Code follows the order of the section headers. A section after a table of stubs is used only if
 * its address is the same with the smallest table as with the largest.
 */
uint64_t module_lay_out(struct elf_reader *reader)
{
    bool keeps_exit = keeps_exit_code(reader);
    uint64_t relocations = count_relocations(reader);
    uint64_t earliest = 0;
    uint64_t latest = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < reader->section_count; i++) {
        struct elf_section *section = &reader->sections[i];
        GElf_Shdr *header = &section->header;
        bool stays = section->is_code && header->sh_flags & SHF_ALLOC &&
                     !g_str_has_prefix(section->name, ".init") &&
                     (keeps_exit || !g_str_has_prefix(section->name, ".exit"));
        section->is_code = false;
        struct stub_room stubs = reader->arch->module_stub_room(section->name, relocations);
        if (stubs.least > 0) {
            earliest += stubs.least;
            latest = align_up(latest, stubs.alignment) + stubs.most;
        } else if (stays) {
            uint64_t size = MIN(header->sh_size, MAX_MODULE_CODE + 1);
            header->sh_addr = align_up(earliest, header->sh_addralign);
            earliest = header->sh_addr + size;
            latest = align_up(latest, header->sh_addralign) + size;
            section->is_code = earliest == latest && header->sh_type == SHT_PROGBITS && size > 0;
            end = section->is_code ? latest : end;
        }
    }
    return end;
}

bool module_load(struct elf_reader *reader, struct image *image, GError **error)
{
    uint64_t size = module_lay_out(reader);
    if (size == 0)
        return FAIL(error, FAULT_BAD_INPUT,
                    "the module has no code, or does not tell where the kernel put it: "
                    "record with --kcore");
    if (size > MAX_MODULE_CODE)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "a module may have 256 MiB of code at most");
    reservation_add(reader->reservation, 2 * size); /* module_link() copies it */
    if (!reservation_check(reader->reservation, error))
        return false;
    struct segment all = {.size = size, .bytes = g_malloc0(size)};
    g_array_append_val(image->segments, all);
    for (size_t i = 0; i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (reader->sections[i].is_code &&
            !elf_reader_copy(reader, all.bytes + header->sh_addr, header->sh_offset,
                             header->sh_size, error))
            return false;
    }
    return true;
}

/*
 * Applies one section's branch relocations. `is_known` has a flag for each min_instruction_size
 * bytes of code, which is cleared where a branch cannot be resolved. Returns false if the table is
 * unreadable.
 */
static bool relocate(struct elf_reader *reader, const struct elf_section *section,
                     Elf_Data *symbols, uint8_t *bytes, bool *is_known)
{
    const struct elf_section *code = elf_reader_section(reader, section->header.sh_info);
    if (!code || !code->is_code)
        return true;
    Elf_Data *table = elf_reader_table(reader, section);
    if (!table)
        return false;
    const struct arch *arch = reader->arch;
    uint64_t stride = arch->min_instruction_size;
    GElf_Rela relocation;
    for (int i = 0; elf_relocation_at(table, i, &relocation); i++) {
        if (elf_relocation_kind(reader, &relocation) != RELOCATION_BRANCH ||
            code->header.sh_size < BRANCH_BYTES ||
            relocation.r_offset > code->header.sh_size - BRANCH_BYTES)
            continue;
        uint64_t place = code->header.sh_addr + relocation.r_offset;
        GElf_Sym symbol;
        const struct elf_section *home = NULL;
        if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            home = elf_reader_section(reader, symbol.st_shndx);
        if (!home || !home->is_code ||
            !arch->relocate_branch(
                reader->header.e_machine, GELF_R_TYPE(relocation.r_info), bytes + place,
                home->header.sh_addr + symbol.st_value + relocation.r_addend - place))
            memset(is_known + place / stride, false, BRANCH_BYTES / stride);
    }
    return true;
}

bool module_link(struct elf_reader *reader, struct image *image, GError **error)
{
    struct segment all = g_array_index(image->segments, struct segment, 0);
    g_autofree uint8_t *bytes = all.bytes;
    g_array_set_size(image->segments, 0);
    uint64_t stride = reader->arch->min_instruction_size;
    g_autofree bool *is_known = g_new0(bool, all.size / stride + 1);
    for (size_t i = 0; i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (reader->sections[i].is_code)
            memset(is_known + header->sh_addr / stride, true, header->sh_size / stride);
    }
    Elf_Data *symbols = elf_reader_table(reader, elf_reader_find(reader, ".symtab"));
    for (size_t i = 0; i < reader->section_count; i++) {
        if (is_relocation_section(&reader->sections[i]) &&
            !relocate(reader, &reader->sections[i], symbols, bytes, is_known))
            return reservation_check(reader->reservation, error) &&
                   FAIL(error, FAULT_BAD_INPUT, "the relocations in section %zu are damaged", i);
    }
    for (uint64_t at = 0; at < all.size; at += stride) {
        struct segment part = {.offset = at, .address = at};
        while (is_known[at / stride])
            at += stride;
        part.size = at - part.offset;
        if (part.size == 0 || !reservation_add(reader->reservation, 2 * sizeof part))
            continue;
        part.bytes = g_memdup2(bytes + part.offset, part.size);
        g_array_append_val(image->segments, part);
    }
    image->is_linear = true;
    return reservation_check(reader->reservation, error);
}
