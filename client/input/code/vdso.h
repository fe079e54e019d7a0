/*
 * The vdso has no file, and the kernel patches it at boot to suit the CPU. So only a copy from the
 * traced machine's memory is the code that ran. Any thread may call.
 */
#pragma once

#include "client/input/code/places.h"
#include "client/input/common/file.h"

/* A copy from the traced process, or from this one if it has the same vdso; or NULL. */
struct file *vdso_copy(const struct input_options *options, const struct traced_machine *machine,
                       const struct wanted_image *vdso);

/* Whether this ELF file lists instructions that the kernel may replace. */
bool vdso_has_patch_sites(const struct file *file);
