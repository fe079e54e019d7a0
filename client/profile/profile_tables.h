/*
 * The images, locations and threads of any number of raw profiles, each once. They are numbered as
 * they come, and sorted at the end. For merger.c.
 */
#pragma once

#include "client/base/row_table.h"
#include "client/profile/raw_profile.h"

/* Turns the indices of one list in a raw profile into those of a table. */
struct renumbering {
    int32_t *indices;
    size_t count;
};

static inline void renumbering_clear(struct renumbering *renumbering)
{
    g_free(renumbering->indices);
}
typedef struct renumbering Renumbering;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Renumbering, renumbering_clear)

/* Maps -1 to -1. False for an index that is out of range. */
static inline bool renumber(const struct renumbering *renumbering, int64_t index, int32_t *result)
{
    if (index < -1 || index >= (int64_t)renumbering->count)
        return false;
    *result = index < 0 ? -1 : renumbering->indices[index];
    return true;
}

static inline int32_t rank_of(const int32_t *ranks, int64_t index)
{
    return index < 0 ? -1 : ranks[index];
}

/* The locations that the tables start with. */
enum {
    LOCATION_OF_UNKNOWN_CODE,
    LOCATION_OF_UNKNOWN_CALLERS,
};

struct profile_tables {
    struct profile *profile; /* owns what the rows point to */
    struct row_table images;
    struct row_table locations;
    struct row_table threads;
    /* These are set by profile_tables_arrange(). */
    int32_t *location_ranks;
    int32_t *threads_in_order;
};

void profile_tables_init(struct profile_tables *tables);
void profile_tables_clear(struct profile_tables *tables);

/*
 * Gives the rows of its locations, and of its trees' threads. The caller clears both, even if this
 * fails because an index is out of range.
 */
bool profile_tables_add(struct profile_tables *tables, const struct raw_profile *raw,
                        struct renumbering *locations, struct renumbering *threads);

/* Sorts the rows into the profile. Nothing can be added after this. */
void profile_tables_arrange(struct profile_tables *tables);
