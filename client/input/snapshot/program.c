#include "client/input/snapshot/program.h"

#include <gelf.h>
#include <inttypes.h>
#include <string.h>

enum {
    MAX_ATTRIBUTE_BYTES = 4096,
    COMPARED_BYTES = 64 << 10,
    TAG_FILE = 1,
    TAG_CPU_RAW_NAME = 4,
    TAG_CPU_NAME = 5,
    TAG_CPU_ARCH_PROFILE = 7,
    TAG_COMPATIBILITY = 32,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Elf, elf_end)

static Elf *open_elf(const struct file *file, GElf_Ehdr *header)
{
    elf_version(EV_CURRENT);
    g_autoptr(Elf) elf = elf_begin(file->fd, ELF_C_READ, NULL);
    return elf && gelf_getehdr(elf, header) ? g_steal_pointer(&elf) : NULL;
}

static bool is_code(const GElf_Shdr *section)
{
    return section->sh_type == SHT_PROGBITS && section->sh_flags & SHF_EXECINSTR;
}

bool program_is_whole_file(struct file *file)
{
    GElf_Ehdr header;
    g_autoptr(Elf) elf = open_elf(file, &header);
    size_t names = 0;
    if (!elf || elf_getshdrstrndx(elf, &names) != 0)
        return false;
    GElf_Shdr section;
    for (Elf_Scn *handle = NULL; (handle = elf_nextscn(elf, handle));) {
        if (gelf_getshdr(handle, &section) && is_code(&section))
            return elf_strptr(elf, names, section.sh_name) != NULL;
    }
    return false;
}

static uint32_t take_leb128(struct cursor *bytes)
{
    uint32_t value = 0;
    for (unsigned shift = 0, byte = 0x80; byte & 0x80 && shift < 32; shift += 7) {
        byte = cursor_u8(bytes);
        value |= (byte & 0x7f) << shift;
    }
    return value;
}

/* Reads Arm's build attributes. Those of the vendor "aeabi", for the whole file, come first. */
static const char *read_core_kind(struct cursor attributes)
{
    cursor_skip(&attributes, 1 + sizeof(uint32_t));
    if (!g_str_equal(cursor_string(&attributes), "aeabi") || cursor_u8(&attributes) != TAG_FILE)
        return NULL;
    attributes = cursor_take(&attributes, (uint64_t)cursor_u32(&attributes) - 1 - sizeof(uint32_t));
    while (attributes.left > 0 && !attributes.overrun) {
        uint32_t tag = take_leb128(&attributes);
        bool is_text = tag == TAG_CPU_RAW_NAME || tag == TAG_CPU_NAME ||
                       (tag > TAG_COMPATIBILITY && tag % 2 == 1);
        uint32_t value = is_text ? 0 : take_leb128(&attributes);
        if (tag == TAG_CPU_ARCH_PROFILE)
            return value == 'M' ? "m" : value == 'R' ? "r" : value == 'A' ? "a" : NULL;
        if (is_text || tag == TAG_COMPATIBILITY)
            cursor_string(&attributes);
    }
    return NULL;
}

static const char *find_core_kind(struct file *file, Elf *elf)
{
    GElf_Shdr section;
    for (Elf_Scn *handle = NULL; (handle = elf_nextscn(elf, handle));) {
        if (gelf_getshdr(handle, &section) && section.sh_type == SHT_ARM_ATTRIBUTES)
            return read_core_kind(
                file_read(file, section.sh_offset, MIN(section.sh_size, MAX_ATTRIBUTE_BYTES)));
    }
    return NULL;
}

static uint64_t find_shift(Elf *elf, const GElf_Ehdr *header, uint64_t address)
{
    uint64_t lowest = UINT64_MAX;
    GElf_Phdr segment;
    for (int i = 0; address != 0 && i < header->e_phnum && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        /* The address may also be the one that the file's first byte would have. */
        if (header->e_type == ET_EXEC && (address - segment.p_vaddr < segment.p_memsz ||
                                          address == segment.p_vaddr - segment.p_offset))
            return 0;
        lowest = MIN(lowest, segment.p_vaddr);
    }
    return lowest == UINT64_MAX ? 0 : address - lowest;
}

static const char *find_fault(const GElf_Ehdr *header, const struct elf_probe *probe)
{
    if (header->e_machine != EM_ARM && header->e_machine != EM_AARCH64)
        return "it is not Arm code";
    if (header->e_machine == EM_ARM && header->e_ident[EI_DATA] == ELFDATA2MSB &&
        !(header->e_flags & EF_ARM_BE8))
        return "its instructions are big-endian, which is not supported";
    if (header->e_type == ET_REL)
        return "it is an object file: give the linked program";
    return probe->has_code && probe->segments->len > 0 ? NULL : "it has no code in it";
}

struct program *program_new(struct file *file, const char *name, uint64_t address, GError **error)
{
    g_autofree char *path = g_strdup(file->path);
    g_autoptr(Program) program = g_new0(struct program, 1);
    program->name = g_strdup(name);
    program->probe = elf_probe_new(file, NULL);
    GElf_Ehdr header;
    g_autoptr(Elf) elf = program->probe ? open_elf(program->probe->file, &header) : NULL;
    const char *fault = elf ? find_fault(&header, program->probe) : "it is not an ELF file";
    if (fault) {
        file_refuse(path, error, "%s", fault);
        return NULL;
    }
    program->shift = find_shift(elf, &header, address);
    program->core_kind =
        header.e_machine == EM_ARM ? find_core_kind(program->probe->file, elf) : "a";
    return g_steal_pointer(&program);
}

void program_free(void *data)
{
    struct program *program = data;
    if (!program)
        return;
    elf_probe_free(program->probe);
    g_free(program->name);
    g_free(program);
}

/* One executable segment, at the address where it was loaded. */
static struct elf_segment segment_at(const struct program *program, guint index)
{
    struct elf_segment segment = g_array_index(program->probe->segments, struct elf_segment, index);
    segment.address += program->shift;
    segment.size = MIN(segment.size, UINT64_MAX - segment.address);
    return segment;
}

/* The part of the segment in [start, end), which has size 0 if there is none. */
static struct elf_segment cut(struct elf_segment segment, uint64_t start, uint64_t end)
{
    start = MAX(start, segment.address);
    end = MIN(end, segment.address + segment.size);
    return (struct elf_segment){start, segment.offset + (start - segment.address),
                                end > start ? end - start : 0};
}

static bool check_apart(const struct program *one, const struct program *other, GError **error)
{
    for (guint i = 0; i < one->probe->segments->len; i++) {
        struct elf_segment mine = segment_at(one, i);
        for (guint j = 0; j < other->probe->segments->len; j++) {
            struct elf_segment both =
                cut(segment_at(other, j), mine.address, mine.address + mine.size);
            if (both.size > 0)
                return file_refuse(one->name, error,
                                   "%s has code at 0x%" PRIx64
                                   " too: give only the one that ran, or "
                                   "say where it was loaded with --elf FILE@ADDRESS",
                                   other->name, both.address);
        }
    }
    return true;
}

static struct program *open_argument(const char *argument, GError **error)
{
    const char *at = g_file_test(argument, G_FILE_TEST_EXISTS) ? NULL : strrchr(argument, '@');
    uint64_t address = 0;
    if (at && (g_ascii_strncasecmp(at + 1, "0x", 2) != 0 ||
               !g_ascii_string_to_unsigned(at + 3, 16, 0, UINT64_MAX, &address, NULL))) {
        file_refuse(argument, error, "there is no such file, and '%s' is no address like 0x8000000",
                    at + 1);
        return NULL;
    }
    g_autofree char *path = at ? g_strndup(argument, (size_t)(at - argument)) : g_strdup(argument);
    struct file *file = file_open(path, error);
    return file ? program_new(file, path, address, error) : NULL;
}

GPtrArray *program_list_open(char *const *arguments, GError **error)
{
    g_autoptr(GPtrArray) programs = g_ptr_array_new_with_free_func(program_free);
    for (; arguments && *arguments; arguments++) {
        struct program *program = open_argument(*arguments, error);
        if (!program)
            return NULL;
        g_ptr_array_add(programs, program);
        for (guint i = 0; i + 1 < programs->len; i++) {
            if (!check_apart(program, programs->pdata[i], error))
                return NULL;
        }
    }
    return g_steal_pointer(&programs);
}

static bool bytes_differ(struct file *file, struct elf_segment part, struct file *memory,
                         uint64_t offset, uint64_t *where)
{
    for (uint64_t done = 0; done < part.size; done += COMPARED_BYTES) {
        uint64_t size = MIN(part.size - done, COMPARED_BYTES);
        struct cursor linked = file_read(file, part.offset + done, size);
        struct cursor dumped = file_read(memory, offset + done, size);
        for (size_t i = 0; i < MIN(linked.left, dumped.left); i++) {
            *where = part.address + done + i;
            if (linked.at[i] != dumped.at[i])
                return true;
        }
        if (linked.left < size)
            break;
    }
    return false;
}

/* This compares sections, as a segment may have variables beside its code. */
bool program_differs(struct program *program, uint64_t address, struct file *memory,
                     uint64_t offset, uint64_t size, uint64_t *where)
{
    struct file *file = program->probe->file;
    GElf_Ehdr header;
    g_autoptr(Elf) elf = open_elf(file, &header);
    GElf_Shdr section;
    for (Elf_Scn *handle = NULL; elf && (handle = elf_nextscn(elf, handle));) {
        if (!gelf_getshdr(handle, &section) || !is_code(&section))
            continue;
        struct elf_segment code = {section.sh_addr + program->shift, section.sh_offset,
                                   section.sh_size};
        struct elf_segment both = cut(code, address, address + size);
        if (bytes_differ(file, both, memory, offset + (both.address - address), where))
            return true;
    }
    return false;
}

bool program_send(struct program *program, struct feed *feed, int32_t cpu, uint64_t start,
                  uint64_t end, GError **error)
{
    const struct file *file = program->probe->file;
    struct auxtrace_image image = {.path = program->name, .bytes = file_part(file, 0, file->size)};
    if (!program->is_sent && !feed_image(feed, &image, file->path, NULL, error))
        return false;
    program->is_sent = true;
    for (guint i = 0; i < program->probe->segments->len; i++) {
        struct elf_segment part = cut(segment_at(program, i), start, end);
        struct auxtrace_sideband record = {
            .type = AUXTRACE_MMAP,
            .pid = AUXTRACE_NONE,
            .tid = AUXTRACE_NONE,
            .cpu = cpu,
            .mmap = {part.address, part.size, part.offset, program->name},
        };
        if (part.size > 0 && !feed_sideband(feed, &record, error))
            return false;
    }
    return true;
}
