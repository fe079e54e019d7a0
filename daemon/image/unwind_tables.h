/* Reads function bounds and landing pads from .eh_frame and .ARM.exidx. Workers only. */
#pragma once

#include "daemon/image/elf_reader.h"
#include "daemon/image/image.h"

/*
 * Adds to the image's call sites, and returns struct functions for the caller to free. Damage
 * costs what it touches, and nothing else.
 */
GArray *unwind_tables_read(struct elf_reader *reader, struct image *image);
