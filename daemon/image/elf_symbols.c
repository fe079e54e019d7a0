#include "daemon/image/elf_symbols.h"

#include <string.h>

#define VERSION_IS_HIDDEN 0x8000

/*
 * The order of preference among aliases, lowest first. An old function is a symbol version that is
 * not the default, and is there only for old programs.
 */
enum rank {
    RANK_UNSHOWN,
    RANK_LABEL,
    RANK_OLD_FUNCTION,
    RANK_FUNCTION,
};

static const struct elf_section *find_table(const struct elf_reader *reader, GElf_Word type)
{
    for (size_t i = 0; i < reader->section_count; i++) {
        if (reader->sections[i].header.sh_type == type)
            return &reader->sections[i];
    }
    return NULL;
}

/* Global, then local, then weak. */
static int strength_of(const GElf_Sym *symbol)
{
    int binding = GELF_ST_BIND(symbol->st_info);
    return (binding != STB_WEAK) + (binding == STB_GLOBAL);
}

static bool names_code(const struct arch *arch, const GElf_Sym *symbol, const char *name)
{
    int type = GELF_ST_TYPE(symbol->st_info);
    if (type == STT_NOTYPE)
        return !arch->is_marker_symbol(name) && strncmp(name, ".L", 2) != 0;
    return type == STT_FUNC || type == STT_GNU_IFUNC;
}

static bool make_candidate(const struct elf_reader *reader, const struct image *image,
                           const GElf_Sym *symbol, const char *name, struct candidate *candidate)
{
    const struct elf_section *section =
        symbol->st_shndx < SHN_LORESERVE ? elf_reader_section(reader, symbol->st_shndx) : NULL;
    if (!section || !section->is_code || !names_code(reader->arch, symbol, name))
        return false;
    const GElf_Shdr *header = &section->header;
    uint64_t address = symbol->st_value & ~reader->arch->mode_bits;
    if (reader->header.e_type == ET_REL)
        address += header->sh_addr;
    const struct segment *segment = image_segment_at_address(image, address);
    if (!segment || address - header->sh_addr >= header->sh_size)
        return false;
    uint64_t within = address - segment->address;
    *candidate = (struct candidate){
        .offset = segment->offset + within,
        .address = address,
        .size = symbol->st_size,
        .room = MIN(header->sh_size - (address - header->sh_addr), segment->size - within),
        .name = name,
        .rank = GELF_ST_TYPE(symbol->st_info) == STT_NOTYPE ? RANK_LABEL : RANK_FUNCTION,
        .strength = strength_of(symbol),
        .is_resolver = GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC,
        .mode = reader->arch->mode_of_symbol(reader->header.e_machine, symbol->st_value),
    };
    return true;
}

/* The dynamic table's versions are in a section beside it. */
struct versions {
    const uint8_t *bytes;
    size_t count;
};

static struct versions read_versions(struct elf_reader *reader)
{
    const struct elf_section *section = find_table(reader, SHT_GNU_versym);
    const uint8_t *bytes = elf_reader_bytes(reader, section);
    return (struct versions){bytes, bytes ? section->header.sh_size / sizeof(GElf_Versym) : 0};
}

/* A full table spells the default version NAME@@VERSION, and any other NAME@VERSION. */
static void drop_version(struct candidate *candidate, struct versions versions, size_t index,
                         GStringChunk *names)
{
    GElf_Versym number = 0;
    if (index < versions.count)
        memcpy(&number, versions.bytes + index * sizeof number, sizeof number);
    bool is_old = GUINT16_FROM_LE(number) & VERSION_IS_HIDDEN;
    const char *name = candidate->name;
    const char *version = memchr(name, '@', strnlen(name, SYMBOL_MAX_NAME));
    if (version && version > name) {
        is_old = version[1] != '@';
        candidate->name = g_string_chunk_insert_len(names, name, version - name);
    }
    if (is_old)
        candidate->rank = MIN(candidate->rank, RANK_OLD_FUNCTION);
}

bool elf_symbols_read(struct elf_reader *reader, struct image *image, struct candidates *candidates)
{
    const struct elf_section *full = find_table(reader, SHT_SYMTAB);
    const struct elf_section *section = full ? full : find_table(reader, SHT_DYNSYM);
    Elf_Data *table = elf_reader_table(reader, section);
    if (!table)
        return false;
    struct elf_strings names = elf_reader_strings(reader, section->header.sh_link);
    struct versions versions = full ? (struct versions){0} : read_versions(reader);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol); i++) {
        const char *name = elf_string_at(names, symbol.st_name);
        if (!name[0] || symbol.st_shndx == SHN_UNDEF)
            continue;
        enum anchor anchor = image_anchor_named(name);
        if (anchor != ANCHOR_NONE)
            image->anchors[anchor] = symbol.st_value;
        struct candidate candidate;
        if (!make_candidate(reader, image, &symbol, name, &candidate))
            continue;
        drop_version(&candidate, versions, i, candidates->names);
        if (!candidates_add(candidates, candidate, ""))
            break;
        /* glibc resolves this indirect function to code in the vdso. */
        if (g_str_equal(name, "__kernel_gettimeofday") ||
            g_str_equal(name, "__vdso_gettimeofday")) {
            candidate.name = "gettimeofday";
            candidate.rank = RANK_UNSHOWN;
            candidates_add(candidates, candidate, "");
        }
    }
    return full;
}
