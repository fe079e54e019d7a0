/* `.altinstructions`: code that the kernel replaces as it boots, to suit the CPU. Workers only. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/kernel_tables.h"

/* One instruction of an entry. */
struct alternative {
    uint64_t address;
    uint64_t group;
    uint32_t original;    /* as the image had it */
    uint32_t replacement; /* or SITE_FORM_UNKNOWN */
};

typedef struct alternatives {
    GArray *list;     /* those that change an instruction that trace reports on */
    GArray *evidence; /* others, which can still show whether their group was applied */
    bool are_applied; /* the image is already patched, so it is a copy of memory */
} Alternatives;

/* `patch_nops` is the address of the kernel's alt_cb_patch_nops(), or 0. */
struct alternatives alternatives_read(const struct kernel_table *table, const struct image *image,
                                      uint64_t patch_nops, struct reservation *reservation);
void alternatives_clear(struct alternatives *alternatives);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Alternatives, alternatives_clear)

/*
 * Call once the image has been given the running kernel's code from `start` to `end`. That code
 * shows which groups were applied, and this applies them to the rest of the image too. Only the
 * alternatives whose form is still unknown stay in the list.
 */
void alternatives_follow_memory(struct alternatives *alternatives, struct image *image,
                                uint64_t start, uint64_t end);

void alternatives_add_sites(const struct alternatives *alternatives, struct image *image);
