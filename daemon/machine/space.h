/*
 * An address space over time: which file was where, and when.
 * The machine that owns it does the locking.
 */
#pragma once

#include "daemon/machine/mapping_tree.h"

/* When some trace ran: at `at` or, if only its buffer is dated, between `since` and `at`. */
struct moment {
    int64_t at;
    /*
     * An address with no mapping at `at` takes one that ended after `since` or, failing that, one
     * that began by `horizon`. Nothing later is looked at, so the answer does not depend on how
     * far ahead the sideband happens to be.
     */
    int64_t since;
    int64_t horizon;
};

/*
 * If a kernel's code does not say where its trampoline runs, the trampoline is mapped at this
 * invalid address. A decoder that learns the true address from the trace looks it up here.
 */
#define TRAMPOLINE_STAND_IN UINT64_C(0xa000000000000000)

/* It starts zeroed. */
struct space {
    struct mapping_node *mappings; /* NULL while empty */
    size_t count;
    struct mapping_node *first_ended;
    struct mapping_node *last_ended;
    GArray *changes; /* a dated array of positions */
    bool is_global;
};

/* A range of addresses that all resolve alike. */
struct mapped_range {
    uint64_t start;
    uint64_t size;
    uint64_t bias;                 /* address minus file offset */
    struct dso *dso;               /* NULL if nothing is mapped */
    struct image *image;           /* the dso's or a poke's; NULL if there is no code to read */
    const struct segment *segment; /* likewise */
    struct budget *budget;         /* for blocks found in it; set by whoever decodes */
    bool global;                   /* it is mapped for every process, as a kernel is */
    bool is_poke;                  /* with no image, it was rewritten to something unknown */
    bool is_ambiguous;             /* other code was there earlier in the moment */
};

static inline bool mapped_range_holds(const struct mapped_range *range, uint64_t address)
{
    return address - range->start < range->size;
}

/* The symbol at an address that the range holds, even if there is no code; or NULL. */
static inline const struct symbol *mapped_range_symbol_at(const struct mapped_range *range,
                                                          uint64_t address)
{
    const struct image *image = range->dso ? range->dso->image : NULL;
    return image ? image_symbol_at(image, address - range->bias) : NULL;
}

void space_clear(struct space *space);

/* How much it holds, in units of RESOURCE_MAPPINGS. */
size_t space_size(const struct space *space);

/*
 * Adds a mapping from `mapping->from` on, in place of whatever it overlaps. A kernel's trampoline
 * is mapped along with it.
 */
void space_map(struct space *space, const struct mapping *mapping);

void space_unmap_all(struct space *space, int64_t position);

/* Gives an empty space the mappings that `parent` has now. */
void space_inherit(struct space *space, const struct space *parent, int64_t position);

/* Gives an empty space these mappings, each with its own end. They are never forgotten. */
void space_fill(struct space *space, const struct mapping *mappings, size_t count);

/* Drops mappings that ended before the position. Returns whether ended ones remain. */
bool space_forget(struct space *space, int64_t position);

/*
 * Resolves an address in several spaces, of which earlier ones hide later ones. Lowers
 * *changes to the next position at which any of them changes.
 */
struct mapped_range space_resolve(const struct space *const *spaces, size_t count, uint64_t address,
                                  const struct moment *moment, int64_t *changes);

/* Narrows a range, which holds `address`, to the segment of the mapping's image that has it. */
void space_find_code(struct mapped_range *range, const struct mapping *mapping, uint64_t address);
