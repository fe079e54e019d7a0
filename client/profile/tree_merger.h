/* Adds up the raw trees of one thread, matching their call paths. For merger.c. */
#pragma once

#include "client/profile/profile_tables.h"

struct tree_merger {
    struct row_table nodes;
    struct row_table blocks;
    struct row_table hidden;
};

void tree_merger_init(struct tree_merger *merger);
void tree_merger_clear(struct tree_merger *merger);

/* `sign` is 1 or -1. False if a column is malformed, or an index is out of range. */
bool tree_merger_add(struct tree_merger *merger, const struct raw_tree *tree,
                     const struct renumbering *locations, int sign);

/*
 * Appends its rows to those of the tables' profile, which must be arranged, and must have room for
 * them. `thread` is an index there.
 */
void tree_merger_finish(struct tree_merger *merger, const struct profile_tables *tables,
                        int32_t thread);
