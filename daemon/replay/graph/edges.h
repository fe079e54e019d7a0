/* Sums up ranges and branches by image, whatever their context. One worker at a time may use it. */
#pragma once

#include "daemon/replay/graph/graph.h"
#include "daemon/replay/graph/locations.h"

struct edges;

struct edges *edges_new(void);

/* Add each cell once, and each of its moves once. */
void edges_add_cell(struct edges *edges, const struct cell *cell, uint64_t count, uint64_t taken);
void edges_add_move(struct edges *edges, const struct move *move, uint64_t count);

/* Frees it, and returns an array of ImageEdges. */
json_t *edges_finish(struct edges *edges, struct locations *locations);
