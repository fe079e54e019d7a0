/*
 * A poke is a change that a kernel makes to its own code. It maps a small image of its own over the
 * kernel's, with the same dso and offsets. So the kernel's image and its blocks stay shared, and
 * older trace still finds the older code. A poke with no bytes maps no image: the code there is not
 * known. The machine does the locking.
 */
#pragma once

#include "daemon/machine/kernel_spaces.h"

struct pokes {
    struct usage *usage;
    GHashTable *by_dso; /* to a table of the images of its pokes, by offset and bytes */
};

void pokes_init(struct pokes *pokes, struct usage *usage);
void pokes_clear(struct pokes *pokes);

/* For a dso that is not mapped, and whose image is about to go. */
void pokes_forget(struct pokes *pokes, struct dso *dso);

void pokes_apply(struct pokes *pokes, struct kernel_spaces *spaces, const struct sideband *record);

/* The image of these bytes of the dso. NULL if the dso has no code, or there is no room. */
struct image *pokes_patch_for(struct pokes *pokes, struct dso *dso, uint64_t offset,
                              const uint8_t *bytes, size_t size);
