/* Cuts a profile into smaller ones that add up to it, each of one service. Any thread may call. */
#pragma once

#include <jansson.h>

#include "client/profile/profile.h"

/*
 * A slice's weight is an upper bound on its size as pprof, and is at least 76 bytes for each
 * sample. So a slice of this weight is within Pyroscope's default limits of 16,000 samples and a
 * burst of 2 MiB.
 */
#define SLICE_MOST_WEIGHT (1 << 20)

/* Pyroscope would cut the innermost frames off a deeper stack, and so miscount its functions. */
#define SLICE_MOST_DEPTH 1000

/* It is valid only during the handler's call. */
struct slice_of_profile {
    json_t *profile;     /* a Profile of the protocol */
    const char *service; /* or NULL */
    int64_t instructions;
};

typedef void (*slice_handler)(const struct slice_of_profile *slice, void *user_data);

/*
 * Limits on the weight of the first slice, and of the others. A slice has at least one sample,
 * whatever that weighs.
 */
struct slice_limits {
    int64_t first;
    int64_t others;
};

void slices_cut(const struct profile *profile, struct slice_limits limits, slice_handler handler,
                void *user_data);

struct slice_size {
    int64_t weight;
    int64_t samples;
};

/* Of a profile of one service, taken as one slice. */
struct slice_size slices_measure(const struct profile *profile);
