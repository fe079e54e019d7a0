/* A copy of a running Linux kernel's code. Workers only. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/reservation.h"

/* Some of a running kernel's code. */
struct kernel_memory {
    const uint8_t *bytes;
    uint64_t size;
    enum anchor anchor;
    uint64_t anchor_offset; /* in the bytes */
};

/*
 * Adds patch sites and the trampoline to an image of kernel memory that came without a vmlinux.
 * `names` is an array of struct candidate. The first architecture to recognise the kernel does the
 * work.
 */
void kernel_describe_memory(const GArray *names, struct image *image,
                            struct reservation *reservation);
