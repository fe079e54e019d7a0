/*
 * Sends the kernel's memory as images. The daemon keeps each for as long as the capture lasts, so
 * the same code is sent once, and what comes after the start has an allowance. One thread.
 */
#pragma once

#include "client/input/code/places.h"
#include "client/input/common/feed.h"

struct kernel_images;

/* Borrows both. */
struct kernel_images *kernel_images_new(struct feed *feed, const struct traced_machine *machine);
void kernel_images_free(struct kernel_images *images);

struct kernel_code {
    enum image_kind kind;            /* IMAGE_PROGRAM for code that has no file */
    struct auxtrace_sideband record; /* maps the bytes */
    struct auxtrace_bytes bytes;     /* with none, the mapping only names what is missing */
    const struct auxtrace_symbol *symbols;
    size_t symbol_count;
    /* For the kernel's text: its mapping by anchor, which is used if its vmlinux is found. */
    const struct auxtrace_mmap *anchored;
};

/*
 * Sends the code, with its vmlinux or .ko file if that is on this machine, and then its mapping.
 * Leaves in `record` the one that was sent, whose strings last as long as `images`, and no bytes if
 * they were not taken.
 */
bool kernel_images_map(struct kernel_images *images, struct kernel_code *code, GError **error);

/* Whether the allowance has room for the poke, which costs nothing if it was sent before. */
bool kernel_images_admit_poke(struct kernel_images *images, uint64_t address, uint32_t opcode);
