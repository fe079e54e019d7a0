/*
 * A dso is a file as the traced machine knew it, by its path and build ID. Its code is an image,
 * which may come later. Once a lookup has returned it, it lives as long as its machine, and any
 * thread may read it.
 *
 * A dso is idle while it has code, and no mapping or waiting record names it. Its image may then be
 * released: see machine_release_image().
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

/* A machine's idle dsos. Changing it needs the machine's write lock; reading an atomic does not. */
struct idle_dsos {
    struct budget *budget;
    GQueue queue;                           /* of struct idle_dso, the longest idle first */
    _Atomic uint64_t costs[RESOURCE_COUNT]; /* of all together */
    _Atomic uint64_t arrivals;
    /* This grows whenever the agent raises its sideband watermark. It starts at 1. */
    _Atomic uint64_t round;
    atomic_bool agent_renews; /* it has called RenewImage */
};

struct idle_dso {
    struct dso *dso;
    uint64_t costs[RESOURCE_COUNT]; /* about what releasing its image would give back */
    GList link;
};

struct kept_outline {
    struct image *image;
    uint64_t size; /* as charged */
};

struct dso {
    struct interned interned; /* private, and first */
    struct name path;
    const char *base_name;
    const char *build_id; /* NULL if the sideband gave none */
    /* NULL until an agent supplies it. While it is released, this is its outline. */
    _Atomic(struct image *) image;
    atomic_bool missed; /* trace reached it, and found no code */
    bool is_trampoline; /* it stands for a kernel's trampoline, whose code is missing */

    /* The rest is private. */
    struct dso *trampoline;      /* for a kernel, the dso that stands for its trampoline */
    _Atomic(GHashTable *) poked; /* a set of the offsets that have been poked */
    uint64_t patch_bytes;        /* the image bytes that its pokes take */
    struct idle_dsos *idle_dsos;
    struct idle_dso *idle;  /* NULL unless it is */
    uint64_t offered_round; /* in this round, the agent may be about to map it */
    GSList *outlines;       /* of struct kept_outline, newest first */
};

/* An image may have names alone. */
static inline bool dso_has_code(const struct dso *dso)
{
    return image_has_code(dso->image);
}

/* Whether a lookup has returned it. */
static inline bool dso_was_reached(const struct dso *dso)
{
    return dso->interned.is_pinned;
}

static inline void dso_note_reached(const struct dso *dso)
{
    if (!dso->interned.is_pinned)
        ((struct dso *)dso)->interned.is_pinned = true;
}

/* Whether the instruction at the offset may have been other than its image says. */
bool dso_is_poked(const struct dso *dso, uint64_t offset);

/* The rest is for the machine, under its write lock. */

void dso_mark_poked(struct dso *dso, uint64_t offset, size_t size);

/* A mapping or a waiting record is a use. */
void dso_add_use(struct dso *dso);
void dso_drop_use(struct dso *dso);

/* Whether it holds an image of the registry's. */
static inline bool dso_holds_image(const struct dso *dso)
{
    const struct image *image = dso->image;
    return image && !image->is_outline;
}

/* Call after changing its image. If it is idle, it becomes the newest of those. */
void dso_update_idleness(struct dso *dso);
