/*
 * A patch site is an instruction that a running kernel may have rewritten, in a way that shows in
 * trace. Each site has a few forms, which are the opcodes that it can hold. The image's
 * architecture finds the sites, and only that architecture can interpret a form. Any thread may
 * look them up, once the image is shared.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    SITE_MAX_FORMS = 4,
    SITE_FORM_UNKNOWN = 0, /* a form that may branch anywhere */
    SITE_NO_EXPECTATION = -1,
    SITE_SHARED_GROUPS = 1 << 16, /* groups below this are CPU features, common to all images */
};

enum site_kind {
    SITE_ALTERNATIVE, /* patched once, before it runs; all of its group get the same form */
    SITE_STATIC_KEY,
    SITE_FTRACE,
};

struct patch_site {
    uint64_t offset;
    uint64_t group; /* shared by sites that are patched together */
    uint32_t forms[SITE_MAX_FORMS];
    uint8_t form_count;
    int8_t expected; /* index of the form to assume while the trace fits it */
    uint8_t kind;
};

/* It starts zeroed, and stays so for an image that is no kernel's. */
struct patch_sites {
    GArray *list;           /* in order of offset */
    bool is_unpatched;      /* the image is as linked, so its own forms cannot be relied on */
    bool lacks_expectation; /* some site has SITE_NO_EXPECTATION */
    bool has_keys;          /* the list has all its static keys */

    /* The rest is private: the first site in each bucket of 1 << shift bytes. */
    uint32_t *index;
    unsigned shift;
};

void patch_sites_clear(struct patch_sites *sites);

/* To load an image's sites: start, append to `list` in any order, and then settle. */
void patch_sites_start(struct patch_sites *sites);
void patch_sites_settle(struct patch_sites *sites);

/* The first site in the `size` bytes from `offset`, or NULL. */
const struct patch_site *patch_sites_find(const struct patch_sites *sites, uint64_t offset,
                                          uint64_t size);

/*
 * A hash table whose keys are groups, cast to pointers. The hash is randomised, so that a file
 * cannot make them collide.
 */
GHashTable *patch_groups_new(void);

uint64_t patch_sites_size(const struct patch_sites *sites);
bool patch_sites_equal(const struct patch_sites *a, const struct patch_sites *b);

/* What a site costs while its image loads. */
#define PATCH_SITE_BYTES (3 * sizeof(struct patch_site))
