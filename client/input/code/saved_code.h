/* Copies images into a directory that another machine can use as its symfs. Any thread may call. */
#pragma once

#include "client/input/code/elf_probe.h"
#include "client/input/code/places.h"

/* `debug` may be NULL. */
bool saved_code_add(const char *directory, const struct wanted_image *image,
                    const struct elf_probe *code, const struct elf_probe *debug, GError **error);

/* For a path that turns out to have held several files, of which a symfs could have only one. */
void saved_code_remove(const char *directory, const struct wanted_image *image);
