/*
 * An execution is dealt whole, so one that lasts long reaches far past the other streams. An idle
 * CPU's can last for seconds. A checkpoint that came after it would be of no use for all that time.
 *
 * So the thread is saved just before such an "overrun". A checkpoint that is taken meanwhile has
 * that state, and says which steps a pass must deal again. Hold the pass's lock.
 */
#pragma once

#include "daemon/pass/sequencer/output.h"
#include "daemon/pass/sequencer/slice_mark.h"

/* What a checkpoint keeps of one. */
struct overrun {
    bool is_on;
    struct slice_mark mark;
    bool begins_trace; /* these two are as in its step */
    struct time_off time_off;

    /* The step that has shown how it ended. */
    enum {
        OVERRUN_GOES_ON,
        OVERRUN_SWITCHES_OUT, /* to the gap's place */
        OVERRUN_ENDS_IN_GAP,
    } ending;
    int32_t cpu;
    const struct name *comm;
    int64_t time;
    struct flow_gap gap;
};

struct open_overrun {
    struct overrun overrun;
    const struct thread *thread;
    struct saved_replay *saved;
    uint64_t first_chunk; /* the `first_number` of its chunk */

    int64_t until;
};

/* Set `output`, and zero the rest. */
struct overruns {
    struct step_output output;
    int64_t least_duration; /* of an overrun, in nanoseconds; 0 if there are to be none */
    GArray *by_stream;      /* of struct open_overrun; or NULL */
    guint count;            /* of those that are on */
};

void overruns_clear(struct overruns *overruns);

/* Posts any step, and takes note of it. An execution's slice must be its source's next. */
void overruns_post(struct overruns *overruns, const struct thread *thread, const struct step *step,
                   struct queued_chunk *source);

/* Forgets those that end by the position, or else those of the thread. */
void overruns_forget(struct overruns *overruns, int64_t position, const struct thread *thread);

/* NULL if there is none. */
const struct open_overrun *overruns_of_stream(const struct overruns *overruns, guint index);
const struct open_overrun *overruns_of_thread(const struct overruns *overruns,
                                              const struct thread *thread);

/* Posts the steps of a checkpoint's overrun again. Its execution must be the source's next slice.
 */
void overrun_deal(const struct overrun *overrun, struct queued_chunk *source,
                  const struct step_output *output);
