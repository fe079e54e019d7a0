/* Makes images from ELF files, which are untrusted. Workers only. */
#pragma once

#include "daemon/base/blob.h"
#include "daemon/image/image.h"
#include "daemon/image/loan.h"

/*
 * Keeps the code, its names and its bounds, and reads little else. `debug` is a separate file with
 * symbols and DWARF, or NULL. The caller owns the result.
 */
struct image *elf_file_load(const struct blob *blob, const struct blob *debug, struct loan *loan,
                            GError **error);
