#include "daemon/image/elf_reader.h"

#include "daemon/base/fault.h"
#include "daemon/base/heap.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define MAX_FILE_BYTES (UINT64_C(64) << 30)
#define MAX_SECTION_BYTES (UINT64_C(1) << 30)
enum {
    PAGE_BYTES = 16 << 10,
    MAX_COPY_IN_HEAP = 8 << 20,
    BYTES_PER_SECTION = 512, /* roughly, here and in libelf */
    MAX_NOTE_BYTES = 4096,
    MAX_BUILD_ID_BYTES = 64,
};

bool elf_reader_holds(const struct elf_reader *reader, uint64_t offset, uint64_t size)
{
    return offset <= reader->source.size && size <= reader->source.size - offset;
}

bool elf_reader_copy(const struct elf_reader *reader, uint8_t *into, uint64_t offset, uint64_t size,
                     GError **error)
{
    if (!elf_reader_holds(reader, offset, size))
        return FAIL(error, FAULT_BAD_INPUT, "the file is cut short");
    if (reader->is_loaded)
        return blob_pread(reader->source.fd, into, size, reader->source.offset + offset, error);
    memcpy(into, reader->copy + offset, size);
    return true;
}

/* Reads the pages from `first` up to `end`, none of which is loaded. */
static bool load_pages(struct elf_reader *reader, uint64_t first, uint64_t end, GError **error)
{
    uint64_t start = first * PAGE_BYTES;
    reservation_add(reader->reservation, (end - first) * PAGE_BYTES);
    if (!reservation_check(reader->reservation, error) ||
        !elf_reader_copy(reader, reader->copy + start, start,
                         MIN(end * PAGE_BYTES, reader->source.size) - start, error))
        return false;
    memset(reader->is_loaded + first, true, end - first);
    return true;
}

static uint8_t *load(struct elf_reader *reader, uint64_t offset, uint64_t size, GError **error)
{
    if (!elf_reader_holds(reader, offset, size) || size > MAX_SECTION_BYTES) {
        g_set_error(error, FAULT, FAULT_BAD_INPUT,
                    "the file is cut short: it has %" PRIu64 " bytes, but claims %" PRIu64
                    " at offset %" PRIu64,
                    reader->source.size, size, offset);
        return NULL;
    }
    uint64_t end = reader->is_loaded ? (offset + size + PAGE_BYTES - 1) / PAGE_BYTES : 0;
    for (uint64_t page = offset / PAGE_BYTES; page < end; page++) {
        uint64_t first = page;
        while (page < end && !reader->is_loaded[page])
            page++;
        if (page > first && !load_pages(reader, first, page, error))
            return NULL;
    }
    return reader->copy + offset;
}

static void start_libelf(void)
{
    elf_version(EV_CURRENT);
}

/*
 * libelf first gets the header alone, to check it, as libelf allocates for every section claimed.
 */
static bool read_header(struct elf_reader *reader, GError **error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libelf);
    Elf64_Ehdr alone = {0};
    size_t size = MIN(sizeof alone, reader->source.size);
    if (!load(reader, 0, size, error))
        return false;
    if (size < SELFMAG || memcmp(reader->copy, ELFMAG, SELFMAG) != 0)
        return FAIL(error, FAULT_BAD_INPUT, "not an ELF file");
    memcpy(&alone, reader->copy, size);
    Elf *elf = elf_memory((char *)&alone, size);
    bool is_good = gelf_getehdr(elf, &reader->header);
    elf_end(elf);
    const GElf_Ehdr *header = &reader->header;
    if (!is_good)
        return FAIL(error, FAULT_BAD_INPUT, "not a readable ELF file: %s", elf_errmsg(-1));
    reader->arch = arch_of_elf_machine(header->e_machine, error);
    if (!reader->arch)
        return false;
    if ((header->e_shoff && !header->e_shnum) || header->e_phnum == PN_XNUM)
        return FAIL(error, FAULT_BAD_INPUT, "it has over 65,000 sections or segments");
    bool is_64 = header->e_ident[EI_CLASS] == ELFCLASS64;
    if (header->e_phoff % (is_64 ? 8 : 4) || header->e_shoff % (is_64 ? 8 : 4))
        return FAIL(error, FAULT_BAD_INPUT, "its program or section headers are misaligned");
    return true;
}

/* A file that has lost its end, and so its section headers, may still have all its code. */
static void read_sections(struct elf_reader *reader)
{
    size_t count = reader->header.e_shnum;
    if (!load(reader, reader->header.e_shoff,
              gelf_fsize(reader->elf, ELF_T_SHDR, count, EV_CURRENT), NULL))
        return;
    reader->sections = g_new0(struct elf_section, count);
    while (reader->section_count < count &&
           gelf_getshdr(elf_getscn(reader->elf, reader->section_count),
                        &reader->sections[reader->section_count].header))
        reader->section_count++;
    struct elf_strings names = elf_reader_strings(reader, reader->header.e_shstrndx);
    for (size_t i = 0; i < reader->section_count; i++) {
        struct elf_section *section = &reader->sections[i];
        section->name = elf_string_at(names, section->header.sh_name);
        section->is_code = section->header.sh_flags & SHF_EXECINSTR;
    }
}

static bool start(struct elf_reader *reader, GError **error)
{
    if (!read_header(reader, error))
        return false;
    const GElf_Ehdr *header = &reader->header;
    bool is_64 = header->e_ident[EI_CLASS] == ELFCLASS64;
    reservation_add(reader->reservation, (uint64_t)header->e_shnum * BYTES_PER_SECTION);
    if (!reservation_check(reader->reservation, error) ||
        !load(reader, header->e_phoff,
              header->e_phnum * (is_64 ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr)), error))
        return false;
    load(reader, header->e_shoff,
         header->e_shnum * (is_64 ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr)), NULL);
    reader->elf = elf_memory((char *)reader->copy, reader->source.size);
    if (!reader->elf)
        return FAIL(error, FAULT_BAD_INPUT, "not a readable ELF file: %s", elf_errmsg(-1));
    read_sections(reader);
    return true;
}

bool elf_reader_open_bytes(struct elf_reader *reader, uint8_t *bytes, size_t size,
                           struct reservation *reservation, GError **error)
{
    *reader = (struct elf_reader){
        .reservation = reservation, .source = {.fd = -1, .size = size}, .copy = bytes};
    return start(reader, error);
}

/* Zeros, which take up memory only where they are written over; or NULL. */
static void *map_sparsely(size_t size)
{
    void *zeros = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED)
        return NULL;
    madvise(zeros, size, MADV_NOHUGEPAGE);
    return zeros;
}

bool elf_reader_open(struct elf_reader *reader, const struct blob *blob,
                     struct reservation *reservation, GError **error)
{
    if (blob->size > MAX_FILE_BYTES)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "an ELF file may be 64 GiB at most");
    if (blob->base64 || blob->size == 0) {
        size_t size = 0;
        reservation_add(reservation, blob->size);
        uint8_t *bytes =
            reservation_check(reservation, error) ? blob_read(blob, &size, error) : NULL;
        return bytes && elf_reader_open_bytes(reader, bytes, size, reservation, error);
    }
    /* Clearing all of a small copy in huge pages costs less than the faults of mapping a part. */
    bool is_mapped = blob->size > MAX_COPY_IN_HEAP || !heap_uses_huge_pages();
    void *copy = is_mapped ? map_sparsely(blob->size) : g_malloc0(blob->size);
    if (!copy)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "no room for the file: %s", g_strerror(errno));
    *reader = (struct elf_reader){
        .reservation = reservation,
        .source = *blob,
        .copy = copy,
        .is_mapped = is_mapped,
        .is_loaded = g_new0(bool, blob->size / PAGE_BYTES + 1),
    };
    return start(reader, error);
}

void elf_reader_close(struct elf_reader *reader)
{
    elf_end(reader->elf);
    g_free(reader->sections);
    if (reader->is_mapped)
        munmap(reader->copy, reader->source.size);
    else
        g_free(reader->copy);
    g_free(reader->is_loaded);
    *reader = (struct elf_reader){0};
}

const struct elf_section *elf_reader_section(const struct elf_reader *reader, size_t index)
{
    return index > 0 && index < reader->section_count ? &reader->sections[index] : NULL;
}

const struct elf_section *elf_reader_find(const struct elf_reader *reader, const char *name)
{
    for (size_t i = 1; i < reader->section_count; i++) {
        if (strcmp(reader->sections[i].name, name) == 0)
            return &reader->sections[i];
    }
    return NULL;
}

uint8_t *elf_reader_bytes(struct elf_reader *reader, const struct elf_section *section)
{
    if (!section || section->header.sh_type == SHT_NOBITS ||
        section->header.sh_flags & SHF_COMPRESSED)
        return NULL;
    return load(reader, section->header.sh_offset, section->header.sh_size, NULL);
}

Elf_Data *elf_reader_table(struct elf_reader *reader, const struct elf_section *section)
{
    GElf_Word type = section ? section->header.sh_type : SHT_NULL;
    if (type != SHT_SYMTAB && type != SHT_DYNSYM && type != SHT_REL && type != SHT_RELA)
        return NULL;
    /*
     * Sections may overlap, so each use is charged. That covers libelf's copy, and bounds the work.
     */
    if (!elf_reader_bytes(reader, section) ||
        !reservation_add(reader->reservation, section->header.sh_size))
        return NULL;
    return elf_getdata(elf_getscn(reader->elf, (size_t)(section - reader->sections)), NULL);
}

bool elf_relocation_at(Elf_Data *table, int index, GElf_Rela *relocation)
{
    GElf_Rel plain;
    if (table && table->d_type == ELF_T_RELA)
        return gelf_getrela(table, index, relocation);
    if (!gelf_getrel(table, index, &plain))
        return false;
    *relocation = (GElf_Rela){plain.r_offset, plain.r_info, 0};
    return true;
}

struct elf_strings elf_reader_strings(struct elf_reader *reader, size_t section_index)
{
    const struct elf_section *section = elf_reader_section(reader, section_index);
    const char *text = (const char *)elf_reader_bytes(reader, section);
    size_t size = text ? section->header.sh_size : 0;
    return size && text[size - 1] == '\0' ? (struct elf_strings){text, size}
                                          : (struct elf_strings){0};
}

static char *find_build_id(struct elf_reader *reader, uint64_t offset, uint64_t size,
                           uint64_t alignment)
{
    size = MIN(size, MAX_NOTE_BYTES);
    if (!load(reader, offset, size, NULL) || offset % 4 ||
        !reservation_add(reader->reservation, size))
        return NULL;
    Elf_Data *notes = elf_getdata_rawchunk(reader->elf, (int64_t)offset, size,
                                           alignment == 8 ? ELF_T_NHDR8 : ELF_T_NHDR);
    GElf_Nhdr note;
    size_t owner = 0;
    size_t value = 0;
    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &owner, &value));) {
        const uint8_t *bytes = notes->d_buf;
        if (note.n_type != NT_GNU_BUILD_ID || note.n_namesz != sizeof "GNU" ||
            memcmp(bytes + owner, "GNU", sizeof "GNU") != 0 || note.n_descsz > MAX_BUILD_ID_BYTES)
            continue;
        GString *text = g_string_new(NULL);
        for (size_t i = 0; i < note.n_descsz; i++)
            g_string_append_printf(text, "%02x", bytes[value + i]);
        return g_string_free(text, false);
    }
    return NULL;
}

/*
 * Tries both sections and segments: modules have no segments, and in debug files the segments'
 * offsets mean nothing.
 */
char *elf_reader_build_id(struct elf_reader *reader)
{
    enum {
        MAX_TRIES = 32
    };
    char *id = NULL;
    unsigned tries = 0;
    for (size_t i = 0; !id && i < reader->section_count; i++) {
        const GElf_Shdr *header = &reader->sections[i].header;
        if (header->sh_type == SHT_NOTE && tries++ < MAX_TRIES)
            id = find_build_id(reader, header->sh_offset, header->sh_size, header->sh_addralign);
    }
    GElf_Phdr header;
    for (int i = 0; !id && i < reader->header.e_phnum && gelf_getphdr(reader->elf, i, &header);
         i++) {
        if (header.p_type == PT_NOTE && tries++ < MAX_TRIES)
            id = find_build_id(reader, header.p_offset, header.p_filesz, header.p_align);
    }
    return id;
}
