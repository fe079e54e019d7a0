/* Where the sequencer's steps go. */
#pragma once

#include "daemon/pass/queues/stream_queues.h"
#include "daemon/replay/step.h"

struct step_output {
    /* Takes what the step owns. `source` is the chunk that its flow is in, or NULL. */
    void (*post)(void *user_data, const struct thread *thread, const struct step *step,
                 struct queued_chunk *source);
    void *user_data;
};

/* For a step that has no flow. */
static inline void step_output_post(const struct step_output *output, const struct thread *thread,
                                    struct step step)
{
    output->post(output->user_data, thread, &step, NULL);
}
