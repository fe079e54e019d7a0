/*
 * Sums up how often each range of code ran and each branch was taken, over all contexts and
 * threads. That is what a compiler wants as feedback. One thread at a time may use it.
 */
#pragma once

#include "daemon/replay/graph/label_filter.h"

enum edge_kind {
    EDGE_RANGE,
    EDGE_CUT_RANGE, /* one that does not end at a branch */
    EDGE_BRANCH,
};

/* A range of instructions from `first` to `last`, or a branch from the one to the other. */
struct edge {
    const struct dso *dso;
    uint64_t first; /* these two are offsets in the dso */
    uint64_t last;  /* NO_OFFSET for a branch that leaves the dso or the trace */
    enum edge_kind kind;
    bool privileged;
    uint8_t branch_kind;   /* of a branch: an enum block_kind */
    uint32_t instructions; /* of a range */
    uint64_t count;
    uint64_t taken; /* of a range: how often the branch at its end was taken */
};

struct edge_sums;

struct edge_sums *edge_sums_new(struct links *links);
void edge_sums_free(struct edge_sums *sums);

/* The profile must have been copied with its links. */
void edge_sums_add(struct edge_sums *sums, const struct thread_profile *profile);

/*
 * The edges that have a count and whose functions the filter takes, by dso and then by offset. Call
 * it once, at the end. The caller frees the array alone.
 */
GPtrArray *edge_sums_list(struct edge_sums *sums, struct label_filter *filter);
