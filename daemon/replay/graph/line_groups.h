/*
 * Divides blocks among the locations of their source lines, each block once for a whole profile.
 * One worker at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/locations.h"

/* The instructions of a block that have one line, in the same inlined functions. */
struct line_group {
    json_int_t location; /* of the first of them */
    uint32_t instructions;
};

struct line_groups;

/* Borrows the locations. If their naming asks for no lines, a block is one share. */
struct line_groups *line_groups_new(struct locations *locations);
void line_groups_free(struct line_groups *line_groups);

/* They end with one that has no instructions, and last until the next call. */
const struct line_group *line_groups_of(struct line_groups *line_groups,
                                        const struct flow_code *code, const struct block *block);
