/* Gives the image of an arm64 kernel, or of a module, its patch sites. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/image.h"

/* Some of a running kernel's code. */
struct kernel_memory {
    const uint8_t *bytes;
    uint64_t size;
    enum anchor anchor;
    uint64_t anchor_offset; /* in the bytes */
};

/*
 * These take an image that has its code and symbols. The first two leave it alone if the file is
 * no kernel's. `symbols` is the file itself, or its debug file. `memory` replaces the file's code,
 * and may be NULL.
 */
bool kernel_describe_vmlinux(struct elf_reader *file, struct elf_reader *symbols,
                             const struct kernel_memory *memory, struct image *image,
                             GError **error);
void kernel_describe_module(struct elf_reader *file, struct image *image, bool is_memory);

/* For a copy of the kernel's text, with no file. `names` has struct candidate. */
void kernel_describe_memory(const GArray *names, struct image *image,
                            struct reservation *reservation);
