/* A capture's stacks and profile, in the shapes of the interface file. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/replay/graph/profile_writer.h"

struct question {
    struct profile_wishes wishes; /* stacks go by its filter, naming and size */
    uint64_t observer;            /* the subscriber whose history to use; 0 for none */
    int64_t at;                   /* the time of the stacks that it observed */
};

/*
 * These wait for replay jobs, so they are for a worker. They append each thread's Stack to an array
 * that is open, or the Profile. Once the text is longer than `max_size` they leave things out,
 * and it must not be used.
 */
void capture_append_stacks(struct capture *capture, const struct question *question, GString *text);
void capture_append_profile(struct capture *capture, const struct question *question,
                            GString *text);
