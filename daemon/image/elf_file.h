/* Makes images from ELF files, which are untrusted. Workers only. */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/image/kernel.h"
#include "daemon/image/reservation.h"

/*
 * Keeps the code, its names and its bounds, and reads little else. `debug` is a separate file with
 * symbols and DWARF, or NULL. The caller owns the result.
 */
struct image *elf_file_load(const struct blob *blob, const struct blob *debug,
                            struct reservation *reservation, GError **error);

/* Likewise for a vmlinux, with the running kernel's code in place of the file's. */
struct image *elf_file_load_kernel(const struct blob *blob, const struct kernel_memory *memory,
                                   struct reservation *reservation, GError **error);

/* Gives a copy of a module's memory the patch sites that its file lists. */
bool elf_file_describe_module(const struct blob *blob, struct image *image,
                              struct reservation *reservation, GError **error);
