#include "daemon/image/elf_file.h"

#include "daemon/base/fault.h"
#include "daemon/image/elf_dwarf.h"
#include "daemon/image/elf_symbols.h"
#include "daemon/image/functions.h"
#include "daemon/image/go_symbols.h"
#include "daemon/image/module.h"
#include "daemon/image/plt.h"
#include "daemon/image/unwind_tables.h"

#include <inttypes.h>
#include <lzma.h>

enum {

    MAX_XZ_MEMORY = 128 << 20,
    MAX_MINI_DEBUG_BYTES = 256 << 20,
};

static bool add_segment(const struct elf_reader *file, const GElf_Phdr *header, struct image *image,
                        GError **error)
{
    if (!elf_reader_holds(file, header->p_offset, header->p_filesz))
        return FAIL(error, FAULT_BAD_INPUT,
                    "the file is cut short: it has %" PRIu64 " bytes, but %" PRIu64
                    " bytes of code at offset %" PRIu64,
                    file->source.size, header->p_filesz, header->p_offset);
    if (header->p_filesz > IMAGE_MAX_CODE || image->segments->len == IMAGE_MAX_SEGMENTS)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "it has more than 2 GiB, or %d segments, of code",
                    IMAGE_MAX_SEGMENTS);
    reservation_add(file->reservation, header->p_filesz);
    if (!reservation_check(file->reservation, error))
        return false;
    struct segment segment = {
        .offset = header->p_offset,
        .size = header->p_filesz,
        .address = header->p_vaddr,
        .bytes = g_malloc(header->p_filesz),
    };
    g_array_append_val(image->segments, segment);
    return elf_reader_copy(file, segment.bytes, segment.offset, segment.size, error);
}

static bool read_segments(const struct elf_reader *file, struct image *image, GError **error)
{
    for (int i = 0; i < file->header.e_phnum; i++) {
        GElf_Phdr header;
        if (!gelf_getphdr(file->elf, i, &header))
            return FAIL(error, FAULT_BAD_INPUT, "bad program header %d: %s", i, elf_errmsg(-1));
        if (header.p_type == PT_LOAD && header.p_flags & PF_X && header.p_filesz > 0 &&
            !add_segment(file, &header, image, error))
            return false;
    }
    const struct elf_section *text = elf_reader_find(file, ".text");
    if (text && text->header.sh_type == SHT_NOBITS)
        return FAIL(error, FAULT_BAD_INPUT, "it is a debug file, with no code in it");
    if (image->segments->len == 0)
        return FAIL(error, FAULT_BAD_INPUT, "it has no executable segment with bytes in it");
    uint64_t entry = file->header.e_entry & ~file->arch->mode_bits;
    const struct segment *segment = entry ? image_segment_at_address(image, entry) : NULL;
    if (segment)
        image->entry = segment->offset + (entry - segment->address);
    return true;
}

/* MiniDebugInfo is an ELF file with only symbols, packed by xz into a section. */
static bool open_mini_debug_info(struct elf_reader *file, struct elf_reader *mini)
{
    const struct elf_section *section = elf_reader_find(file, ".gnu_debugdata");
    const uint8_t *packed = elf_reader_bytes(file, section);
    lzma_stream stream = LZMA_STREAM_INIT;
    if (!packed || lzma_stream_decoder(&stream, MAX_XZ_MEMORY, 0) != LZMA_OK)
        return false;
    stream.next_in = packed;
    stream.avail_in = section->header.sh_size;
    g_autofree uint8_t *bytes = NULL;
    lzma_ret result = LZMA_OK;
    while (result == LZMA_OK && stream.total_out < MAX_MINI_DEBUG_BYTES) {
        stream.avail_out = MAX(stream.total_out, 64 << 10);
        if (!reservation_add(file->reservation, stream.avail_out))
            break;
        bytes = g_realloc(bytes, stream.total_out + stream.avail_out);
        stream.next_out = bytes + stream.total_out;
        result = lzma_code(&stream, LZMA_FINISH);
    }
    size_t size = stream.total_out;
    lzma_end(&stream);
    return result == LZMA_STREAM_END &&
           elf_reader_open_bytes(mini, g_steal_pointer(&bytes), size, file->reservation, NULL);
}

static bool open_debug_file(struct elf_reader *debug, const struct blob *blob,
                            const struct elf_reader *file, const struct image *image,
                            GError **error)
{
    if (!elf_reader_open(debug, blob, file->reservation, error)) {
        g_prefix_error(error, "its debug file: ");
        return false;
    }
    g_autofree char *build_id = elf_reader_build_id(debug);
    if (build_id && image->build_id && !g_str_equal(build_id, image->build_id))
        return FAIL(error, FAULT_BAD_INPUT, "its build ID is %s, but its debug file's is %s",
                    image->build_id, build_id);
    if (debug->header.e_machine != file->header.e_machine ||
        (debug->header.e_type == ET_REL) != (file->header.e_type == ET_REL))
        return FAIL(error, FAULT_BAD_INPUT, "its debug file is of another kind of code");
    return true;
}

/* Takes a kernel's anchors from the starts of two sections, which works even if it is stripped. */
static void find_anchors(const struct elf_reader *file, struct image *image)
{
    const struct elf_section *head = elf_reader_find(file, file->arch->anchor_sections[0]);
    const struct elf_section *text = elf_reader_find(file, file->arch->anchor_sections[1]);
    if (head && text) {
        image->anchors[ANCHOR_TEXT] = head->header.sh_addr;
        image->anchors[ANCHOR_STEXT] = text->header.sh_addr;
    }
}

/*
 * Reads names, function bounds and DWARF. Symbols come from the debug file's full table, or else
 * the file's own, or else from .dynsym and MiniDebugInfo. Go's table and the PLT add to those.
 * `debug` is zeroed if there is no debug file.
 */
static void describe_program(struct elf_reader *file, struct elf_reader *debug, struct image *image)
{
    g_auto(ElfReader) mini = {0};
    g_auto(Candidates) candidates = candidates_new(file->reservation);
    find_anchors(file, image);
    bool has_all = debug->elf && elf_symbols_read(debug, image, &candidates);
    if (!has_all && !elf_symbols_read(file, image, &candidates) &&
        open_mini_debug_info(file, &mini))
        elf_symbols_read(&mini, image, &candidates);
    go_symbols_read(file, image, &candidates);
    plt_read(file, image, &candidates);
    symbols_settle(image, &candidates);
    g_autoptr(GArray) unwound = unwind_tables_read(file, image);
    functions_settle(image, unwound);
    image->debug_info = elf_dwarf_read(debug->elf && elf_dwarf_is_in(debug) ? debug : file);
}

static bool load_module(struct elf_reader *file, struct image *image, GError **error)
{
    if (!module_load(file, image, error))
        return false;
    g_auto(Candidates) candidates = candidates_new(file->reservation);
    elf_symbols_read(file, image, &candidates);
    symbols_settle(image, &candidates);
    functions_settle(image, NULL);
    if (!module_link(file, image, error))
        return false;
    file->arch->describe_module(file, image, false);
    return true;
}

static bool load(struct image *image, const struct blob *blob, const struct blob *debug_blob,
                 const struct kernel_memory *memory, struct reservation *reservation,
                 GError **error)
{
    g_auto(ElfReader) file = {0};
    g_auto(ElfReader) debug = {0};
    if (!elf_reader_open(&file, blob, reservation, error))
        return false;
    image->build_id = elf_reader_build_id(&file);
    if (debug_blob && !open_debug_file(&debug, debug_blob, &file, image, error))
        return false;
    if (file.header.e_type == ET_REL && !memory)
        return load_module(&file, image, error);
    if (!read_segments(&file, image, error))
        return false;
    describe_program(&file, &debug, image);
    bool has_debug_symbols = debug.elf && elf_reader_find(&debug, ".symtab");
    return file.arch->describe_vmlinux(&file, has_debug_symbols ? &debug : &file, memory, image,
                                       error);
}

struct image *elf_file_load(const struct blob *blob, const struct blob *debug,
                            struct reservation *reservation, GError **error)
{
    struct image *image = image_new();
    if (!load(image, blob, debug, NULL, reservation, error) ||
        !reservation_check(reservation, error))
        g_clear_pointer(&image, image_free);
    return image;
}

struct image *elf_file_load_kernel(const struct blob *blob, const struct kernel_memory *memory,
                                   struct reservation *reservation, GError **error)
{
    struct image *image = image_new();
    if (!load(image, blob, NULL, memory, reservation, error) ||
        !reservation_check(reservation, error))
        g_clear_pointer(&image, image_free);
    return image;
}

bool elf_file_describe_module(const struct blob *blob, struct image *image,
                              struct reservation *reservation, GError **error)
{
    g_auto(ElfReader) file = {0};
    if (!elf_reader_open(&file, blob, reservation, error))
        return false;
    if (file.header.e_type != ET_REL)
        return FAIL(error, FAULT_BAD_INPUT,
                    "its file is no module, and no symbol says where _text or _stext is");
    module_lay_out(&file);
    file.arch->describe_module(&file, image, true);
    return true;
}
