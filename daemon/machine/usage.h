/*
 * What one machine has taken from its user's budget. Changing it needs the machine's write lock.
 *
 * All that sideband makes the machine keep counts against RESOURCE_MAPPINGS, at about 128 bytes
 * a unit: present and past mappings, names, switches, and records that wait.
 */
#pragma once

#include "daemon/base/budget.h"
#include "daemon/machine/space.h"
#include "daemon/machine/spans.h"

enum {
    BYTES_PER_MAPPING = 128
};

/* It starts zeroed, but for its budget. */
struct usage {
    struct budget *budget;
    uint64_t taken[RESOURCE_COUNT];
    _Atomic uint64_t shortages[RESOURCE_COUNT]; /* see machine_shortages() */
};

/* Gives everything back. */
void usage_clear(struct usage *usage);

/* Counts what has been added or, if negative, freed. It may go past the limit. */
void usage_count(struct usage *usage, enum resource resource, int64_t change);

/* Takes nothing from the budget, and needs no lock. */
bool usage_has_room(struct usage *usage, enum resource resource, uint64_t amount, GError **error);

/* Counts the change since the space had the size `before`. */
void usage_count_space(struct usage *usage, const struct space *space, size_t before);

/* These are as the functions of space.h and spans.h, and count what they add or free. */
void usage_map(struct usage *usage, struct space *space, const struct mapping *mapping);
void usage_forget_in_space(struct usage *usage, struct space *space, int64_t position);
void usage_add_span(struct usage *usage, GArray **spans, struct time_span span);
void usage_forget_spans(struct usage *usage, GArray *spans, int64_t position);

/* Counts each entry of the array, which may be NULL, and returns a reference to it. */
GArray *usage_share_array(struct usage *usage, GArray *array);
