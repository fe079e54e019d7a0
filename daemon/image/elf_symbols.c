#include "daemon/image/elf_symbols.h"

#include <string.h>

static const struct elf_section *find_table(const struct elf_reader *reader, GElf_Word type)
{
    for (size_t i = 0; i < reader->section_count; i++) {
        if (reader->sections[i].header.sh_type == type)
            return &reader->sections[i];
    }
    return NULL;
}

/* Among aliases: a function, then global before local before weak. */
static int rank_of(const GElf_Sym *symbol)
{
    int binding = GELF_ST_BIND(symbol->st_info);
    return 4 * (GELF_ST_TYPE(symbol->st_info) != STT_NOTYPE) + 2 * (binding != STB_WEAK) +
           (binding == STB_GLOBAL);
}

static bool names_code(const GElf_Sym *symbol, const char *name)
{
    int type = GELF_ST_TYPE(symbol->st_info);
    if (type == STT_NOTYPE) /* $x, $d and the like mark instruction sets, not functions */
        return name[0] != '$' && strncmp(name, ".L", 2) != 0;
    return type == STT_FUNC || type == STT_GNU_IFUNC;
}

static bool make_candidate(const struct elf_reader *reader, const struct image *image,
                           const GElf_Sym *symbol, const char *name, struct candidate *candidate)
{
    const struct elf_section *section =
        symbol->st_shndx < SHN_LORESERVE ? elf_reader_section(reader, symbol->st_shndx) : NULL;
    if (!section || !section->is_code || !names_code(symbol, name))
        return false;
    const GElf_Shdr *header = &section->header;
    uint64_t address = symbol->st_value & ~UINT64_C(1); /* bit 0 marks Thumb code */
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
        .rank = rank_of(symbol),
        .is_resolver = GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC,
    };
    return true;
}

bool elf_symbols_read(struct elf_reader *reader, struct image *image, struct candidates *candidates)
{
    const struct elf_section *full = find_table(reader, SHT_SYMTAB);
    const struct elf_section *section = full ? full : find_table(reader, SHT_DYNSYM);
    Elf_Data *table = elf_reader_table(reader, section);
    if (!table)
        return false;
    struct elf_strings names = elf_reader_strings(reader, section->header.sh_link);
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
        /* A full table spells a versioned symbol NAME@VERSION, and the dynamic one NAME. */
        const char *version = memchr(name, '@', strnlen(name, SYMBOL_MAX_NAME));
        if (version && version > name)
            candidate.name = g_string_chunk_insert_len(candidates->names, name, version - name);
        if (!candidates_add(candidates, candidate, ""))
            break;
    }
    return full;
}
