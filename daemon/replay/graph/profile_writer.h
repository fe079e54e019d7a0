/* Writes call graphs as a Profile of the interface file. One worker at a time may use one. */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/replay/graph/graph.h"
#include "daemon/replay/samples/filter.h"

struct profile_wishes {
    const struct filter *filter;
    struct naming naming;
    bool blocks;
    bool edges;
    size_t max_size; /* text that comes out longer than this has things left out */
};

struct profile_writer;

/*
 * Begins a Profile at the end of `text`, with the fields in `head`, which it takes. It borrows the
 * rest. The columns are written directly, as jansson would allocate for each of their numbers.
 */
struct profile_writer *profile_writer_new(const struct profile_wishes *wishes, json_t *head,
                                          GString *text);

/*
 * Adds a CallTree, of the graph's columns and the fields in `thread`, which it takes. With a tally,
 * it uses those counts in place of the graph's. A thread with nothing to count is left out.
 */
void profile_writer_add(struct profile_writer *profile, const struct graph *graph,
                        const GArray *tally, json_t *thread);

/* Ends the Profile, and frees the writer. */
void profile_writer_finish(struct profile_writer *profile);
