/*
 * An image is the code and symbols of one file, or of a piece of memory. Everything in it is
 * addressed by file offset, so processes can share it wherever they map it. elf_file.h makes
 * images, and registry.h shares and frees them.
 *
 * Once shared, an image changes only through its caches, and any thread may use it.
 */
#pragma once

#include "daemon/base/lock.h"
#include "daemon/base/name.h"
#include "daemon/image/block_cache.h"
#include "daemon/image/patch_sites.h"

#define IMAGE_MAX_CODE (UINT64_C(2) << 30) /* in one segment */

struct segment {
    uint64_t offset;
    uint64_t size;
    uint64_t address; /* as linked */
    uint8_t *bytes;
};

struct symbol {
    uint64_t offset;
    uint64_t size;
    uint64_t address; /* as linked */
    struct name name;
    const char *aliases;                    /* see symbol_next_alias(); or NULL */
    _Atomic(const struct name *) demangled; /* NULL until daemon/names has been asked */
    struct image *image;
    bool is_exact; /* its stated size shows that it is one whole function */
    bool is_stub;
    uint8_t go_role;
};

/*
 * A symbol's aliases are packed one after another. Each is one of these bytes, and then a string.
 */
enum {
    ALIASES_END,
    ALIAS_PLAIN,
    ALIAS_RESOLVER, /* plus its mode */
};

struct alias {
    const char *name;
    bool is_resolver; /* the code picks the implementation of an indirect function */
    uint8_t mode;     /* of a resolver */
};

/*
 * Iterates over a symbol's other names. Start with a zeroed alias. If the symbol is an indirect
 * function's resolver, its own name is included.
 */
bool symbol_next_alias(const struct symbol *symbol, struct alias *alias);

/*
 * Functions do not overlap. Every symbol starts one, and none spans two symbols. One that is not
 * exact may be several functions, or part of one.
 */
struct function {
    uint64_t offset;
    uint64_t size;
    bool is_exact;
    bool is_stub;        /* a PLT entry, the PLT's header, or a linker's veneer */
    bool is_personality; /* it is the personality routine of some catch range */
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

/* What daemon/names has made of an image. */
struct image_names {
    struct mutex lock;
    GPtrArray *blocks; /* allocations, to be freed with the image */
    size_t bytes;
    atomic_uint demangling_failures;
    atomic_uint line_failures;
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
    struct image_names names;
    struct block_cache blocks;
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

/* Roughly how much memory it holds, without its caches. */
uint64_t image_size(const struct image *image);

/* Whether the two would give a client the same answers. It reads all of both. */
bool image_equal(const struct image *a, const struct image *b);

/* These return NULL if nothing is there. */
const struct segment *image_segment_at(const struct image *image, uint64_t offset);
const struct segment *image_segment_at_address(const struct image *image, uint64_t address);
const struct symbol *image_symbol_at(const struct image *image, uint64_t offset);

/* ANCHOR_NONE if the name is not one. */
enum anchor image_anchor_named(const char *name);
