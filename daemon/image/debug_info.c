#include "daemon/image/debug_info.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static bool leaves_in_files;

void debug_info_leave_in_files(void)
{
    leaves_in_files = true;
}

static const struct elf_section *find_section(const struct elf_reader *reader, const char *kind)
{
    g_autofree char *plain = g_strconcat(".debug_", kind, NULL);
    g_autofree char *packed = g_strconcat(".zdebug_", kind, NULL);
    const struct elf_section *section = elf_reader_find(reader, plain);
    section = section ? section : elf_reader_find(reader, packed);
    return section && section->header.sh_type != SHT_NOBITS ? section : NULL;
}

bool debug_info_is_in(const struct elf_reader *reader)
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

struct debug_info *debug_info_new(const struct elf_reader *reader)
{
    static const char *const kinds[] = {"info",        "abbrev", "line",   "line_str", "str",
                                        "str_offsets", "addr",   "ranges", "rnglists"};
    if (!debug_info_is_in(reader))
        return NULL;
    struct debug_info *info = g_new(struct debug_info, 1);
    *info = (struct debug_info){
        .pieces = g_array_new(false, false, sizeof(struct debug_piece)),
        .file_size = reader->source.size,
        .fd = leaves_in_files ? fcntl(reader->source.fd, F_DUPFD_CLOEXEC, 0) : -1,
        .base = reader->source.offset,
    };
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

void debug_info_free(struct debug_info *info)
{
    if (!info)
        return;
    for (guint i = 0; i < info->pieces->len; i++)
        g_free(g_array_index(info->pieces, struct debug_piece, i).bytes);
    g_array_unref(info->pieces);
    if (info->fd >= 0)
        close(info->fd);
    g_free(info);
}

bool debug_info_equal(const struct debug_info *a, const struct debug_info *b)
{
    if (!a || !b)
        return a == b;
    if (a->pieces->len != b->pieces->len || a->file_size != b->file_size)
        return false;
    for (guint i = 0; i < a->pieces->len; i++) {
        const struct debug_piece *left = &g_array_index(a->pieces, struct debug_piece, i);
        const struct debug_piece *right = &g_array_index(b->pieces, struct debug_piece, i);
        if (left->offset != right->offset || left->size != right->size ||
            (left->bytes && right->bytes && memcmp(left->bytes, right->bytes, left->size) != 0))
            return false;
    }
    return true;
}

bool debug_info_read(const struct debug_info *info, const struct debug_piece *piece, uint64_t skip,
                     uint8_t *into, size_t size)
{
    if (!piece->bytes)
        return blob_pread(info->fd, into, size, info->base + piece->offset + skip, NULL);
    memcpy(into, piece->bytes + skip, size);
    return true;
}
