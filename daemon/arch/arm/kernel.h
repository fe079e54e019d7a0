/*
 * Finds where an arm64 kernel, or a module, rewrites its own code. struct arch describes each
 * function. Workers only.
 *
 * There are three kinds of site: alternatives, static keys and ftrace's calls. Each has a file
 * here.
 */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/kernel.h"

bool arm_describe_vmlinux(struct elf_reader *file, struct elf_reader *symbols,
                          const struct kernel_memory *memory, struct image *image, GError **error);
void arm_describe_module(struct elf_reader *file, struct image *image, bool is_memory);

/*
 * It accepts any kernel as arm64, which is safe because arch_next() gives this architecture last.
 */
bool arm_describe_kernel_memory(const GArray *names, struct image *image,
                                struct reservation *reservation);
