/*
 * Lays out and links a Linux kernel module as the kernel does, as far as its file tells. Its
 * executable sections follow in order, without init code. The kernel decides the size of a table of
 * stubs, so code after one is used only if its alignment settles its address. Offset 0 is the
 * address in /proc/modules, which is where a module's mmap record starts. Workers only. Modules get
 * no source lines.
 */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/image.h"

/* Sets the address of each code section in the reader. Returns the size of the code. */
uint64_t module_lay_out(struct elf_reader *reader);

/* Lays the module out, and gives the image its code. */
bool module_load(struct elf_reader *reader, struct image *image, GError **error);

/*
 * Fills in the targets of branches within that code. Any other branch's target is known only to
 * the kernel, so the instruction becomes a hole in the image.
 */
bool module_link(struct elf_reader *reader, struct image *image, GError **error);
