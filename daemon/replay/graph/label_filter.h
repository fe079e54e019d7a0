/*
 * Applies a filter's dsos and symbols to labels, and asks it only once about each function. A
 * filter of symbols may wait for a helper process, so hold no lock. One thread at a time may use
 * it.
 */
#pragma once

#include "daemon/replay/graph/thread_profile.h"
#include "daemon/replay/sink/filter.h"

/* Whether the filter takes the label's function. This remembers nothing. */
bool label_is_taken(const struct label *label, const struct filter *filter);

/* It starts with `verdicts` NULL. */
struct label_filter {
    const struct filter *filter;
    const struct labels *labels;
    GByteArray *verdicts;        /* by the number of a label */
    struct label_filter *inside; /* private */
};

void label_filter_clear(struct label_filter *filter);

bool label_filter_takes(struct label_filter *filter, uint32_t label);

/* Zeroes the counts of the nodes whose functions it does not take, or that are not `inside`. */
void label_filter_apply(struct label_filter *filter, struct thread_profile *profile);
