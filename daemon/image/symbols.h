/*
 * Gives each piece of code one name. Every source of names adds candidates, which may overlap.
 * Workers only.
 *
 * Among aliases the public name is shown. The preference is for one with a size, then a function to
 * a label, a default version, the fewest leading underscores, no "64" at the end and no dot, global
 * to local to weak, and last the shortest. A symbol with no size runs to the next, as every symbol
 * of a kernel does.
 */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/reservation.h"

enum {
    SYMBOL_MAX_NAME = 16 << 10 /* longer names are cut */
};

struct candidate {
    uint64_t offset;
    uint64_t address;
    uint64_t size;    /* 0 for a label */
    uint64_t room;    /* how far it could reach: to the end of its section */
    const char *name; /* borrowed, until symbols_settle() */
    int rank;         /* among aliases, the highest names the code */
    int strength;     /* breaks ties between names that look equally public */
    bool is_resolver; /* the code picks the implementation of an indirect function of this name */
    uint8_t mode;     /* of a resolver */
    bool is_stub;
};

typedef struct candidates {
    GArray *list;
    GStringChunk *names; /* storage for names that are not borrowed */
    struct reservation *reservation;
    uint64_t unreserved; /* bytes, since the reservation was last raised */
} Candidates;

struct candidates candidates_new(struct reservation *reservation);
void candidates_clear(struct candidates *candidates);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Candidates, candidates_clear)

/* Adds the candidate, with `suffix` after its name. False if the reservation has run out. */
bool candidates_add(struct candidates *candidates, struct candidate candidate, const char *suffix);

/* Sorts by offset, and within an offset puts the name to be shown first. */
int candidates_compare(const void *left, const void *right);

/* Gives the image its symbols. */
void symbols_settle(struct image *image, struct candidates *candidates);
