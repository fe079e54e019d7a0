/*
 * Divides a block's instructions into groups that have the same source line, so that a profile can
 * count by line. Each block is divided once for a whole profile.
 */
#pragma once

#include "daemon/render/locations.h"

/* The instructions of a block that have one line, in the same inlined functions. */
struct line_group {
    uint32_t place; /* of the first of them */
    uint32_t instructions;
};

struct line_groups;

/* Borrows both. If the naming asks for no lines, each block is one group. */
struct line_groups *line_groups_new(struct locations *locations, const struct naming *naming);
void line_groups_free(struct line_groups *groups);

/* Whether its blocks can have more than one group. The dso may be NULL. */
bool line_groups_divide(const struct line_groups *groups, const struct dso *dso);

/*
 * The groups end with one that has no instructions, and are valid until the next call. The dso may
 * be NULL.
 */
const struct line_group *line_groups_of(struct line_groups *groups, const struct dso *dso,
                                        const struct block *block, bool privileged);
