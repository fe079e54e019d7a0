/* Writes the counts of ranges and branches, as the ImageEdges of the interface file. */
#pragma once

#include "daemon/render/locations.h"
#include "daemon/replay/graph/edge_sums.h"

/* Adds "edges" to the open object. The list is that of edge_sums_list(). */
void edge_writer_write(struct json_writer *json, struct locations *locations,
                       const GPtrArray *list);
