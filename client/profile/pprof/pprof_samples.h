/* The samples of a pprof: one for each line of each node, with its whole stack. */
#pragma once

#include "client/profile/pprof/pprof_locations.h"

/* As in struct pprof_options. */
struct sample_shape {
    int32_t max_depth;
    bool with_time;
};

struct pprof_samples;

/* Borrows the first three. */
struct pprof_samples *pprof_samples_new(const struct profile *profile, struct pprof_stream *stream,
                                        struct pprof_locations *locations,
                                        struct sample_shape shape);
void pprof_samples_free(struct pprof_samples *samples);

/* The first node of a thread, and the first of the blocks from there on. */
struct sample_cursor {
    int32_t node;
    int32_t block;
};

/* Writes those of one thread, and moves the cursor to the next. `labels` are fields of Sample. */
void pprof_samples_write_thread(struct pprof_samples *samples, const GString *labels,
                                struct sample_cursor *cursor);
