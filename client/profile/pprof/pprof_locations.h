/*
 * The locations, mappings and functions of a pprof. Only those that a sample refers to are written.
 * Parca wants their IDs to be 1, 2, 3 and so on, in the order in which they are written.
 */
#pragma once

#include "client/profile/pprof/pprof_stream.h"
#include "client/profile/profile.h"

struct pprof_locations;

/*
 * A place is a number for what a frame shows. With N locations in the profile, places 0 to N-1 are
 * those locations, and N to 2N-1 are the same without their inlined functions. Place 2N, which this
 * returns, stands for the frames that were cut from a stack.
 */
static inline int32_t pprof_cut_place(const struct profile *profile)
{
    return 2 * profile->location_count;
}

struct pprof_locations *pprof_locations_new(const struct profile *profile,
                                            struct pprof_stream *stream);
void pprof_locations_free(struct pprof_locations *locations);

/* The ID by which a sample refers to the place. */
int32_t pprof_locations_id(struct pprof_locations *locations, int32_t place);

/* Notes that instructions ran in a function, so that the busiest program comes first. */
void pprof_locations_count(struct pprof_locations *locations, int32_t function,
                           int64_t instructions);

/* Call it once, after the last sample. */
void pprof_locations_write(struct pprof_locations *locations);
