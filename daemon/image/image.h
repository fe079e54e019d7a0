/*
 * An image is the code and symbols of one file, or of a piece of memory. Everything in it is
 * addressed by file offset, so processes can share it wherever they map it. elf_file.h makes
 * images, and registry.h shares and frees them.
 *
 * Once shared, an image changes only through its caches, and any thread may use it.
 */
#pragma once

#include "daemon/image/block_cache.h"
#include "daemon/image/kept_names.h"
#include "daemon/image/patch_sites.h"
#include "daemon/image/ranges.h"

#define IMAGE_MAX_CODE (UINT64_C(2) << 30) /* in one segment */
#define IMAGE_MAX_SEGMENTS 64 /* unless it is linear, since they are searched one by one */

struct segment {
    uint64_t offset;
    uint64_t size;
    uint64_t address; /* as linked */
    uint8_t *bytes;
};

/* An exception that passes through a call in this range goes on at `pad`. */
struct call_site {
    uint64_t offset;
    uint64_t size;
    uint64_t pad;
};

/* Code that has a personality routine, which says where exceptions land, and no call-site table. */
struct catch_range {
    uint64_t offset;
    uint64_t size;
    uint64_t personality;
};

/* An anchor is a symbol whose address at run time tells where a kernel was loaded. */
enum anchor {
    ANCHOR_NONE,
    ANCHOR_TEXT,
    ANCHOR_STEXT,
    ANCHOR_COUNT,
};

/*
 * A kernel that hides its page tables from user mode (KPTI) is entered and left through its
 * trampoline, which is a second mapping of some of its code.
 */
struct trampoline {
    uint64_t alias; /* the address of that mapping; 0 if the code does not say */
    uint64_t size;  /* 0 if the image is no kernel */
    uint64_t offset;
    bool has_code; /* if not, `alias` and `size` only give a range that contains it */
};

struct image {
    GArray *segments;  /* the executable ones; none if there are only names */
    bool is_linear;    /* segments are in order and apart, and addresses are offsets */
    GArray *symbols;   /* in order, and not overlapping */
    GArray *functions; /* functions.h searches these four */
    GArray *call_sites;
    GArray *landing_pads;
    GArray *catch_ranges;
    bool go_counts_all_frames; /* some symbol has the role GO_NEXT_DEFERS */
    uint64_t entry;            /* where the program starts; UINT64_MAX if nowhere */
    GStringChunk *strings;
    size_t string_bytes;
    char *build_id;                 /* lower-case hexadecimal, or NULL */
    uint64_t anchors[ANCHOR_COUNT]; /* as linked; 0 if absent */
    struct debug_info *debug_info;  /* or NULL */
    uint64_t serial;                /* unique, and never used again */
    struct patch_sites sites;
    struct trampoline trampoline;
    struct block_cache blocks;
    bool is_outline;              /* see outline.h; its segments have no bytes */
    const struct image *original; /* of a patch; else NULL */
    atomic_uint line_failures;    /* for daemon/names */

    /*
     * For each symbol and function, its copy among the kept names; or NULL until it is looked up.
     */
    struct kept_names *kept;
    _Atomic(const struct symbol *) *found_symbols;
    _Atomic(const struct function *) *found_functions;
    /* An outline has no tables, but only these lists of such copies. */
    struct range_list outlined_symbols;
    struct range_list outlined_functions;
};

struct image *image_new(void);
void image_free(struct image *image);

/* An image of plain memory, which may be empty. Takes ownership of the bytes. */
struct image *image_new_raw(uint8_t *bytes, size_t size);

/*
 * An image of a few bytes that replace the original's. It shares the original's symbols, and must
 * not outlive the original.
 */
struct image *image_new_patch(const struct image *original, uint64_t offset, const uint8_t *bytes,
                              size_t size);

/* Call when its symbols and functions are complete, and before any is looked up. */
void image_finish_names(struct image *image);

/*
 * Makes lookups in a new image give the same pointers as in `other`, wherever the two are equal.
 * Nothing may have been looked up in it yet.
 */
void image_share_kept_names(struct image *image, const struct image *other);

/* An image may have names alone. */
static inline bool image_has_code(const struct image *image)
{
    return image && image->segments->len > 0 && !image->is_outline;
}

/* Roughly how much memory it holds, without its caches. */
uint64_t image_size(const struct image *image);

/* Whether the two would give a client the same answers. It reads all of both. */
bool image_equal(const struct image *a, const struct image *b);

/* These return NULL if nothing is there. A symbol lives as long as the image's kept names. */
const struct segment *image_segment_at(const struct image *image, uint64_t offset);
const struct segment *image_segment_at_address(const struct image *image, uint64_t address);
const struct symbol *image_symbol_at(const struct image *image, uint64_t offset);

/* ANCHOR_NONE if the name is not one. */
enum anchor image_anchor_named(const char *name);
