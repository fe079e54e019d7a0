/*
 * A dso is a file as the traced machine knew it, by its path and build ID. Its code is an image,
 * which may come later. Once a lookup has returned it, it lives as long as its machine, and any
 * thread may read it.
 */
#pragma once

#include "daemon/image/image.h"

#define TRAMPOLINE_PATH "[kernel.trampoline]"

/* What the name table needs in order to free a name that nothing uses. */
struct interned {
    GStringChunk *strings;
    size_t cost; /* in units of RESOURCE_MAPPINGS */
    size_t uses;
    atomic_bool is_pinned; /* a lookup has returned it, so it is never swept */
};

struct dso {
    struct interned interned; /* private, and first */
    struct name path;
    const char *base_name;
    const char *build_id;          /* NULL if the sideband gave none */
    _Atomic(struct image *) image; /* NULL until an agent supplies it; then it stays */
    atomic_bool missed;            /* trace reached it, and found no code */
    bool is_trampoline;            /* it stands for a kernel's trampoline, whose code is missing */
    struct dso *trampoline;      /* private: for a kernel, the dso that stands for its trampoline */
    _Atomic(GHashTable *) poked; /* private: a set of the offsets that have been poked */
};

/* An image may have names alone. */
static inline bool dso_has_code(const struct dso *dso)
{
    const struct image *image = dso->image;
    return image && image->segments->len > 0;
}

/* Whether the instruction at the offset may have been other than its image says. */
bool dso_is_poked(const struct dso *dso, uint64_t offset);

/* For the machine, when it applies a poke. */
void dso_mark_poked(struct dso *dso, uint64_t offset, size_t size);
