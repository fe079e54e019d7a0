/*
 * Reads a bare dump: a file of nothing but trace, as a debugger or a probe saves it. Its layout is
 * worked out from its sync points, and its code comes from the ELF files of --elf.
 */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/format.h"

/* Takes ownership of the file. */
struct input *bare_dump_open(struct file *file, const struct input_options *options,
                             GError **error);

/* Whether the file has a sync point, either as raw trace or in formatter frames. */
bool bare_dump_has_sync_point(struct file *file);
