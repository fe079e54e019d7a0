/*
 * Sends parts of the kernel's memory as images. The same bytes are sent again only if the daemon
 * has released them. Not thread-safe.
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
 * Afterwards `record` is as it was sent, and `bytes` is empty if the daemon did not get them. The
 * record's path lasts until the next call, and its other strings as long as `images`.
 */
bool kernel_images_map(struct kernel_images *images, struct kernel_code *code, GError **error);

/*
 * The daemon keeps a poke for as long as the code that it changes, so there is a limit on different
 * ones. Returns whether this one may be sent.
 */
bool kernel_images_admit_poke(struct kernel_images *images, uint64_t address, uint32_t opcode);
