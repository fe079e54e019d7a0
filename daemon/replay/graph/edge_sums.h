/* Sums up ranges and branches by image, whatever their context. One worker at a time may use it. */
#pragma once

#include "daemon/replay/graph/graph.h"
#include "daemon/replay/graph/locations.h"

struct edge_sums;

struct edge_sums *edge_sums_new(void);

/* Add each cell once, and each of its moves once. */
void edge_sums_add_cell(struct edge_sums *edges, const struct cell *cell, uint64_t count,
                        uint64_t taken);
void edge_sums_add_move(struct edge_sums *edges, const struct move *move, uint64_t count);

/* Frees it, and returns an array of ImageEdges. */
json_t *edge_sums_finish(struct edge_sums *edges, struct locations *locations);
