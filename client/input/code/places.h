/*
 * Lists the paths at which a file of the traced machine may be found here, best first. These paths
 * are called places. None of them is opened here. docs/inputs.md gives the same order to users. Any
 * thread may call.
 */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/input_options.h"

enum image_kind {
    IMAGE_PROGRAM,
    IMAGE_VDSO,
    IMAGE_MODULE,
    IMAGE_KERNEL,
    IMAGE_GUEST_KERNEL,
};

struct wanted_image {
    enum image_kind kind;
    const char *path;
    const char *build_id; /* or NULL */
    int32_t pid;          /* of a process that mapped it, or AUXTRACE_NONE */
    uint64_t address;     /* where that process mapped it */
    uint64_t length;
    uint64_t inode; /* if not 0, the file must have this inode, as its path is not enough */
};

/* Each returns an array of paths, which need not exist, for the caller to release. */
GPtrArray *places_of_image(const struct input_options *options,
                           const struct traced_machine *machine, const struct wanted_image *image);

/* Whether a package installed the file at this place, so that it is as it was built. */
bool places_is_from_package(const char *place);

/* `link` is the name in the image's .gnu_debuglink, or NULL. `found` is the path of the image. */
GPtrArray *places_of_debug_file(const struct input_options *options,
                                const struct traced_machine *machine,
                                const struct wanted_image *image, const char *link,
                                const char *found);

/* For a jitdump or a perf-PID.map. */
GPtrArray *places_of_jit_file(const struct input_options *options,
                              const struct traced_machine *machine, int32_t pid, const char *path);

/* For the kernel's memory. If --kcore names it, that is the only place. `build_id` may be NULL. */
GPtrArray *places_of_kcore(const struct input_options *options,
                           const struct traced_machine *machine, const char *build_id);
