#include "daemon/replay/graph/counts.h"

#include "daemon/base/grow.h"
#include "daemon/base/large_array.h"

#include <string.h>

enum {
    /* Nodes are zeroed this many at a time, so that memory is touched only when it is needed. */
    EXTENSION = 32
};

void counts_clear(struct counts *counts)
{
    large_array_free(counts->nodes);
    link_log_clear(&counts->links);
    *counts = (struct counts){0};
}

size_t counts_size(const struct counts *counts)
{
    return counts->end * sizeof *counts->nodes + link_log_size(&counts->links);
}

void counts_extend(struct counts *counts, uint32_t end)
{
    end += -end % EXTENSION;
    if (end > counts->capacity) {
        counts->capacity =
            (uint32_t)MAX(grow_capacity(counts->capacity, sizeof *counts->nodes), end);
        counts->nodes = large_array_resize(counts->nodes, counts->capacity, sizeof *counts->nodes);
    }
    memset(counts->nodes + counts->end, 0, (end - counts->end) * sizeof *counts->nodes);
    counts->end = end;
}

void counts_add_all(struct counts *counts, const struct counts *from, const uint32_t *map)
{
    for (uint32_t node = ROOT_NODE; node < from->end; node++) {
        if (!node_counts_are_zero(&from->nodes[node]))
            node_counts_add(counts_of(counts, map[node]), from->nodes[node]);
    }
    link_log_add_all(&counts->links, &from->links, map);
}
