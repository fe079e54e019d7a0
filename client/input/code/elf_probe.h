/* The little that the client must know of an ELF file to choose it. Any thread may call. */
#pragma once

#include "client/input/common/file.h"

struct elf_segment {
    uint64_t address;
    uint64_t offset;
    uint64_t size;
};

struct elf_probe {
    struct file *file;
    char *build_id;   /* hexadecimal, or NULL */
    char *debug_link; /* the name of its separate debug file, or NULL */
    uint32_t debug_link_crc;
    bool has_code; /* a separate debug file has none */
    bool has_symbols;
    bool has_dwarf;
    GArray *segments; /* struct elf_segment: the executable ones */
};

/* Takes ownership of the file. The error names the cause, but not the file. */
struct elf_probe *elf_probe_new(struct file *file, GError **error);
void elf_probe_free(struct elf_probe *probe);
typedef struct elf_probe ElfProbe;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ElfProbe, elf_probe_free)

/* Whether it has this build ID. perf pads a short one with zeros, and cuts a long one. */
bool elf_probe_has_build_id(const struct elf_probe *probe, const char *build_id);

/* The checksum that a debug link gives for this file. */
uint32_t elf_probe_crc(const struct elf_probe *probe);
