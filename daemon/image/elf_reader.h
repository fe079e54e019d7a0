/*
 * Bounded access to an untrusted ELF file. Workers only.
 *
 * libelf is shown a private copy, of which each page is read once, when it is first needed. So
 * unused sections cost nothing, and the file's owner cannot change what has been checked. Get
 * the contents of sections here, and never from libelf itself.
 */
#pragma once

#include "daemon/arch/arch.h"
#include "daemon/base/blob.h"
#include "daemon/image/reservation.h"

#include <gelf.h>

struct elf_section {
    GElf_Shdr header;
    const char *name; /* never NULL */
    bool is_code;     /* if so, header.sh_addr is its address, even in a module */
};

/* A string table. It is empty if it is damaged. */
struct elf_strings {
    const char *text;
    size_t size;
};

typedef struct elf_reader {
    Elf *elf;
    GElf_Ehdr header;
    const struct arch *arch;
    struct elf_section *sections;
    size_t section_count;
    struct reservation *reservation;
    struct blob source; /* its fd is -1 if the file came as bytes */

    /* The rest is private. */
    uint8_t *copy;
    bool is_mapped;  /* and not from malloc */
    bool *is_loaded; /* by page; NULL if the file came as bytes */
} ElfReader;

/*
 * The reader must start zeroed, and be closed even if these fail. The second takes ownership of the
 * bytes.
 */
bool elf_reader_open(struct elf_reader *reader, const struct blob *blob,
                     struct reservation *reservation, GError **error);
bool elf_reader_open_bytes(struct elf_reader *reader, uint8_t *bytes, size_t size,
                           struct reservation *reservation, GError **error);
void elf_reader_close(struct elf_reader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ElfReader, elf_reader_close)

bool elf_reader_holds(const struct elf_reader *reader, uint64_t offset, uint64_t size);

/* Copies part of the file, without keeping it. */
bool elf_reader_copy(const struct elf_reader *reader, uint8_t *into, uint64_t offset, uint64_t size,
                     GError **error);

/* These give NULL for what is absent or unreadable, and take NULL for a section. */
const struct elf_section *elf_reader_section(const struct elf_reader *reader, size_t index);
const struct elf_section *elf_reader_find(const struct elf_reader *reader, const char *name);
uint8_t *elf_reader_bytes(struct elf_reader *reader, const struct elf_section *section);

/* Symbols or relocations, for libelf's functions to read. */
Elf_Data *elf_reader_table(struct elf_reader *reader, const struct elf_section *section);

/* Reads an entry of a REL or a RELA table. Returns false after the last. */
bool elf_relocation_at(Elf_Data *table, int index, GElf_Rela *relocation);

static inline enum relocation_kind elf_relocation_kind(const struct elf_reader *reader,
                                                       const GElf_Rela *relocation)
{
    return reader->arch->classify_relocation(reader->header.e_machine,
                                             GELF_R_TYPE(relocation->r_info));
}

struct elf_strings elf_reader_strings(struct elf_reader *reader, size_t section_index);

static inline const char *elf_string_at(struct elf_strings strings, size_t offset)
{
    return offset < strings.size ? strings.text + offset : "";
}

/* In lower-case hexadecimal, for the caller to free; or NULL. */
char *elf_reader_build_id(struct elf_reader *reader);
