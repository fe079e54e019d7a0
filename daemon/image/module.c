#include "daemon/image/module.h"

#include "daemon/base/fault.h"

#include <string.h>

enum {
    MAX_MODULE_CODE = 256 << 20,
    MAX_ALIGNMENT = 64 << 10,
    /* The kernel sizes its tables of veneers by its version, its configuration and the CPU. */
    MIN_VENEER_BYTES = 8,
    MAX_VENEER_BYTES = 24,
    MAX_VENEER_ALIGNMENT = 128,
    SPARE_VENEERS = 4,
};

static bool is_relocation_section(const struct elf_section *section)
{
    return section->header.sh_type == SHT_RELA || section->header.sh_type == SHT_REL;
}

static bool is_veneer_table(const struct elf_section *section)
{
    return g_str_equal(section->name, ".plt") ||
           g_str_equal(section->name, ".text.ftrace_trampoline");
}

/* A kernel that cannot unload modules frees their exit code along with their init code. */
static bool keeps_exit_code(struct elf_reader *reader)
{
    const struct elf_section *section = elf_reader_find(reader, ".modinfo");
    const uint8_t *facts = elf_reader_bytes(reader, section);
    return !facts || !memmem(facts, section->header.sh_size, "vermagic=", strlen("vermagic=")) ||
           memmem(facts, section->header.sh_size, "mod_unload", strlen("mod_unload"));
}

/* At most one for each relocation of code. */
static uint64_t count_veneers(const struct elf_reader *reader)
{
    uint64_t count = SPARE_VENEERS;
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
 * Code follows the order of the section headers. A section after a table of veneers has a place
 * only if it is the same for the smallest table and for the largest.
 */
uint64_t module_lay_out(struct elf_reader *reader)
{
    bool keeps_exit = keeps_exit_code(reader);
    uint64_t veneers = count_veneers(reader);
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
        if (is_veneer_table(section)) {
            uint64_t most = g_str_equal(section->name, ".plt") ? veneers : SPARE_VENEERS;
            earliest += MIN_VENEER_BYTES;
            latest = align_up(latest, MAX_VENEER_ALIGNMENT) + most * MAX_VENEER_BYTES;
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

/* Where an A64 branch keeps its distance, in instructions. */
struct branch_field {
    unsigned shift;
    unsigned bits;
};

static bool is_branch(const struct elf_reader *reader, uint64_t type, struct branch_field *field)
{
    *field = (struct branch_field){0};
    if (reader->header.e_machine == EM_ARM)
        return type == R_ARM_PC24 || type == R_ARM_CALL || type == R_ARM_JUMP24 ||
               type == R_ARM_THM_PC22 || type == R_ARM_THM_JUMP24 || type == R_ARM_THM_JUMP19;
    if (type == R_AARCH64_CALL26 || type == R_AARCH64_JUMP26)
        *field = (struct branch_field){0, 26};
    else if (type == R_AARCH64_CONDBR19)
        *field = (struct branch_field){5, 19};
    else if (type == R_AARCH64_TSTBR14)
        *field = (struct branch_field){5, 14};
    return field->bits > 0;
}

static bool set_distance(uint8_t *instruction, struct branch_field field, uint64_t distance)
{
    uint64_t reach = UINT64_C(2) << field.bits;
    if (field.bits == 0 || distance % 4 || distance + reach >= 2 * reach)
        return false;
    uint32_t mask = ((UINT32_C(1) << field.bits) - 1) << field.shift;
    uint32_t word;
    memcpy(&word, instruction, sizeof word);
    word = (GUINT32_FROM_LE(word) & ~mask) | ((uint32_t)(distance / 4 << field.shift) & mask);
    word = GUINT32_TO_LE(word);
    memcpy(instruction, &word, sizeof word);
    return true;
}

/* `is_known` has a flag for every two bytes of the code. False if the table is unreadable. */
static bool relocate(struct elf_reader *reader, const struct elf_section *section,
                     Elf_Data *symbols, uint8_t *bytes, bool *is_known)
{
    const struct elf_section *code = elf_reader_section(reader, section->header.sh_info);
    if (!code || !code->is_code)
        return true;
    Elf_Data *table = elf_reader_table(reader, section);
    if (!table)
        return false;
    GElf_Rela relocation;
    for (int i = 0; elf_relocation_at(table, i, &relocation); i++) {
        struct branch_field field;
        if (!is_branch(reader, GELF_R_TYPE(relocation.r_info), &field) ||
            code->header.sh_size < 4 || relocation.r_offset > code->header.sh_size - 4)
            continue;
        uint64_t place = code->header.sh_addr + relocation.r_offset;
        GElf_Sym symbol;
        const struct elf_section *home = NULL;
        if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            home = elf_reader_section(reader, symbol.st_shndx);
        if (!home || !home->is_code ||
            !set_distance(bytes + place, field,
                          home->header.sh_addr + symbol.st_value + relocation.r_addend - place))
            is_known[place / 2] = is_known[place / 2 + 1] = false;
    }
    return true;
}

bool module_link(struct elf_reader *reader, struct image *image, GError **error)
{
    struct segment all = g_array_index(image->segments, struct segment, 0);
    g_autofree uint8_t *bytes = all.bytes;
    g_array_set_size(image->segments, 0);
    g_autofree bool *is_known = g_new0(bool, all.size / 2 + 1);
    for (size_t i = 0; i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (reader->sections[i].is_code)
            memset(is_known + header->sh_addr / 2, true, header->sh_size / 2);
    }
    Elf_Data *symbols = elf_reader_table(reader, elf_reader_find(reader, ".symtab"));
    for (size_t i = 0; i < reader->section_count; i++) {
        if (is_relocation_section(&reader->sections[i]) &&
            !relocate(reader, &reader->sections[i], symbols, bytes, is_known))
            return reservation_check(reader->reservation, error) &&
                   FAIL(error, FAULT_BAD_INPUT, "the relocations in section %zu are damaged", i);
    }
    for (uint64_t at = 0; at < all.size; at += 2) {
        struct segment part = {.offset = at, .address = at};
        while (is_known[at / 2])
            at += 2;
        part.size = at - part.offset;
        if (part.size == 0 || !reservation_add(reader->reservation, 2 * sizeof part))
            continue;
        part.bytes = g_memdup2(bytes + part.offset, part.size);
        g_array_append_val(image->segments, part);
    }
    image->is_linear = true;
    return reservation_check(reader->reservation, error);
}
