#include "daemon/image/elf_dwarf.h"

static const struct elf_section *find_section(const struct elf_reader *reader, const char *kind)
{
    g_autofree char *plain = g_strconcat(".debug_", kind, NULL);
    g_autofree char *packed = g_strconcat(".zdebug_", kind, NULL);
    const struct elf_section *section = elf_reader_find(reader, plain);
    section = section ? section : elf_reader_find(reader, packed);
    return section && section->header.sh_type != SHT_NOBITS ? section : NULL;
}

bool elf_dwarf_is_in(const struct elf_reader *reader)
{
    return find_section(reader, "info") && find_section(reader, "line");
}

static bool add_piece(struct debug_info *info, const struct elf_reader *reader, uint64_t offset,
                      uint64_t size)
{
    if (!elf_reader_holds(reader, offset, size) ||
        (info->fd < 0 && !reservation_add(reader->reservation, size)))
        return false;
    struct debug_piece piece = {offset, size, info->fd < 0 ? g_malloc(size + 1) : NULL};
    g_array_append_val(info->pieces, piece);
    info->kept_bytes += piece.bytes ? size : 0;
    return !piece.bytes || elf_reader_copy(reader, piece.bytes, offset, size, NULL);
}

static bool add_section(struct debug_info *info, const struct elf_reader *reader,
                        const struct elf_section *section)
{
    return !section || add_piece(info, reader, section->header.sh_offset, section->header.sh_size);
}

struct debug_info *elf_dwarf_read(const struct elf_reader *reader)
{
    static const char *const kinds[] = {"info",        "abbrev", "line",   "line_str", "str",
                                        "str_offsets", "addr",   "ranges", "rnglists"};
    if (!elf_dwarf_is_in(reader))
        return NULL;
    struct debug_info *info = debug_info_new(&reader->source);
    bool is_whole =
        add_piece(info, reader, 0, reader->header.e_ehsize) &&
        add_piece(info, reader, reader->header.e_shoff,
                  gelf_fsize(reader->elf, ELF_T_SHDR, reader->section_count, EV_CURRENT)) &&
        add_section(info, reader, elf_reader_section(reader, reader->header.e_shstrndx));
    for (size_t i = 0; is_whole && i < G_N_ELEMENTS(kinds); i++)
        is_whole = add_section(info, reader, find_section(reader, kinds[i]));
    if (!is_whole)
        g_clear_pointer(&info, debug_info_free);
    return info;
}
