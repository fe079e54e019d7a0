/*
 * Gives a pass its input: first what it starts with, and then what comes through its store. A pass
 * with a scope takes only the chunks that it needs. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/exits.h"

/* Set its pointers, which must outlive it, and zero the rest. */
struct intake {
    const struct pass_settings *settings;
    struct store_reader *reader;
    struct stream_queues *streams;
    struct unwinder *unwinder;
    struct sequencer *sequencer;
    struct thread_queues *threads;
    struct history *history;
    struct exits *exits;

    bool is_hurried;  /* it takes nothing more */
    bool is_complete; /* and the pass waits for nothing more */
};

/* Call first, if the pass starts at a checkpoint. */
void intake_start(struct intake *intake, const struct pass_start *start);

/* Takes what is new in the store. */
void intake_read(struct intake *intake);

/* Call when the pass has stopped waiting for some input, since that may complete it. */
void intake_check(struct intake *intake);

/* Takes a stack sample that has been unwound. */
void intake_add_sample(struct intake *intake, struct unwound *sample);

static inline bool intake_goes_on(const struct intake *intake)
{
    return !intake->is_hurried && !intake->is_complete;
}

/* Call after each change, once the pass must hurry. `is_idle` says that it can get no further. */
void intake_hurry(struct intake *intake, bool is_idle);
