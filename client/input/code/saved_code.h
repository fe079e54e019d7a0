/* Copies images into a directory that another machine can use as its symfs. Any thread may call. */
#pragma once

#include "client/input/code/elf_probe.h"
#include "client/input/code/places.h"

/* `debug` may be NULL. */
bool saved_code_add(const char *directory, const struct wanted_image *image,
                    const struct elf_probe *code, const struct elf_probe *debug, GError **error);

/*
 * Removes the copy for a path that turns out to have had several files. A symfs can hold only one.
 */
void saved_code_remove(const char *directory, const struct wanted_image *image);
