/* The tracks' queues of steps, and which tracks can be replayed. Hold the capture's lock. */
#pragma once

#include "daemon/capture/internal.h"

/* Takes what the step owns. `held` is the chunk that its flow is in, or NULL. */
void steps_post(struct capture *capture, struct thread_queue *queue, const struct step *step,
                struct chunk *held);

/* Posts STEP_END, unless that was the last thing posted. */
void steps_post_end(struct capture *capture, struct thread_queue *queue);

/* Puts a track with something to do in the ready queue, unless it is there or must wait. */
void steps_make_ready(struct capture *capture, struct thread_queue *queue);

/* Makes ready the children whose parents have got to the fork. */
void steps_wake_children(struct capture *capture);

/* Takes as many of its steps as make one job. */
GQueue steps_take(struct thread_queue *queue);
