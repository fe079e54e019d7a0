#include "client/input/code/elf_probe.h"

#include <gelf.h>
#include <string.h>
#include <zlib.h>

#include "client/input/code/traced_machine.h"

enum {
    MAX_NOTE_BYTES = 64 << 10,
    MAX_LINK_BYTES = 4096,
    CRC_BLOCK_BYTES = 1 << 20,
};

static uint64_t word_aligned(uint64_t size)
{
    return (size + 3) & ~(uint64_t)3;
}

static void read_notes(struct elf_probe *probe, uint64_t offset, uint64_t size)
{
    struct cursor notes = file_read(probe->file, offset, MIN(size, MAX_NOTE_BYTES));
    while (!probe->build_id && notes.left > 0) {
        uint32_t name_size = cursor_u32(&notes);
        uint32_t content_size = cursor_u32(&notes);
        uint32_t type = cursor_u32(&notes);
        struct cursor name = cursor_take(&notes, word_aligned(name_size));
        struct cursor content = cursor_take(&notes, content_size);
        if (type == NT_GNU_BUILD_ID && content.left > 0 && g_str_equal(cursor_string(&name), "GNU"))
            probe->build_id = cursor_to_hex(content);
        cursor_skip(&notes, word_aligned(content_size) - content_size);
    }
}

static void read_debug_link(struct elf_probe *probe, const GElf_Shdr *section)
{
    struct cursor link =
        file_read(probe->file, section->sh_offset, MIN(section->sh_size, MAX_LINK_BYTES));
    struct cursor crc = cursor_take_last(&link, sizeof(uint32_t));
    const char *name = cursor_string(&link);
    probe->debug_link_crc = cursor_u32(&crc);
    if (*name && !probe->debug_link)
        probe->debug_link = g_strdup(name);
}

/* Returns whether any section is meant to be executed. */
static bool read_sections(struct elf_probe *probe, Elf *elf)
{
    bool any_executable = false;
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *handle = NULL; (handle = elf_nextscn(elf, handle));) {
        GElf_Shdr section;
        if (!gelf_getshdr(handle, &section))
            break;
        any_executable |= (section.sh_flags & SHF_EXECINSTR) != 0;
        const char *name = elf_strptr(elf, names, section.sh_name);
        if (section.sh_type == SHT_NOBITS)
            continue;
        probe->has_code |= (section.sh_flags & SHF_EXECINSTR) != 0;
        probe->has_symbols |= section.sh_type == SHT_SYMTAB;
        probe->has_dwarf |=
            g_strcmp0(name, ".debug_info") == 0 || g_strcmp0(name, ".zdebug_info") == 0;
        if (section.sh_type == SHT_NOTE)
            read_notes(probe, section.sh_offset, section.sh_size);
        else if (g_strcmp0(name, ".gnu_debuglink") == 0)
            read_debug_link(probe, &section);
    }
    return any_executable;
}

static void read_segments(struct elf_probe *probe, Elf *elf)
{
    size_t count = 0;
    elf_getphdrnum(elf, &count);
    GElf_Phdr header;
    for (int i = 0; (size_t)i < count && gelf_getphdr(elf, i, &header); i++) {
        uint64_t present = probe->file->size - MIN(header.p_offset, probe->file->size);
        struct elf_segment segment = {header.p_vaddr, header.p_offset,
                                      MIN(header.p_filesz, present)};
        segment.size = MIN(segment.size, UINT64_MAX - segment.address);
        if (header.p_type == PT_NOTE)
            read_notes(probe, segment.offset, segment.size);
        else if (header.p_type == PT_LOAD && (header.p_flags & PF_X) && segment.size > 0)
            g_array_append_val(probe->segments, segment);
    }
}

struct elf_probe *elf_probe_new(struct file *file, GError **error)
{
    g_autoptr(ElfProbe) probe = g_new0(struct elf_probe, 1);
    probe->file = file;
    probe->segments = g_array_new(false, false, sizeof(struct elf_segment));
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(file->fd, ELF_C_READ, NULL);
    bool is_elf = elf && elf_kind(elf) == ELF_K_ELF;
    if (is_elf) {
        read_segments(probe, elf);
        if (!read_sections(probe, elf))
            probe->has_code = probe->segments->len > 0;
    }
    elf_end(elf);
    if (is_elf)
        return g_steal_pointer(&probe);
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, "it is not an ELF file");
    return NULL;
}

void elf_probe_free(struct elf_probe *probe)
{
    if (!probe)
        return;
    g_array_unref(probe->segments);
    g_free(probe->debug_link);
    g_free(probe->build_id);
    file_free(probe->file);
    g_free(probe);
}

static bool is_zeros(const char *digits)
{
    return digits[strspn(digits, "0")] == '\0';
}

bool elf_probe_has_build_id(const struct elf_probe *probe, const char *build_id)
{
    if (!probe->build_id)
        return false;
    size_t common = MIN(strlen(probe->build_id), strlen(build_id));
    return strncmp(probe->build_id, build_id, common) == 0 && is_zeros(build_id + common) &&
           (common == RECORDED_BUILD_ID_DIGITS || is_zeros(probe->build_id + common));
}

uint32_t elf_probe_crc(const struct elf_probe *probe)
{
    uLong crc = 0;
    for (uint64_t offset = 0; offset < probe->file->size; offset += CRC_BLOCK_BYTES) {
        struct cursor block = file_read(probe->file, offset, CRC_BLOCK_BYTES);
        crc = crc32_z(crc, block.at, block.left);
    }
    return (uint32_t)crc;
}
