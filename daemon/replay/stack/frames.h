/* Operations on a stack's frames, for the other files of this folder. */
#pragma once

#include "daemon/replay/stack/places.h"
#include "daemon/replay/stack/state.h"

static inline bool frame_is_call(const struct stack_frame *frame)
{
    return frame->kind == FRAME_CALL || frame->kind == FRAME_LOCAL_CALL;
}

static inline bool frame_returns_to(const struct stack_frame *frame, const struct place *target)
{
    return frame_is_call(frame) && frame->resume.ip == target->ip;
}

static inline bool frame_is_exception(const struct stack_frame *frame)
{
    return frame->kind == FRAME_EXCEPTION || frame->kind == FRAME_UNSEEN_EXCEPTION;
}

static inline bool frame_is_signal(const struct stack_frame *frame)
{
    return frame->kind == FRAME_SIGNAL || frame->kind == FRAME_SIGNAL_RETURNING;
}

/* How many bytes are allocated for the stack's frames. */
static inline size_t frames_size(const struct stack *stack)
{
    return (size_t)(stack->last - stack->frames + 1) * sizeof *stack->frames;
}

/* Whether a C++ exception that passes through the frame's call goes on at `pad`. */
bool frame_has_landing_pad(const struct stack_frame *frame, const struct place *pad);

/*
 * Pushes the frame, and moves the stack's `context` into it. At the stack's limit, or past the
 * budget, the outer half of the stack is dropped first.
 */
void frames_push(struct stack *stack, struct stack_frame frame);
/* Adds a hole, unless one of the same privilege is on top already. */
void frames_push_hole(struct stack *stack, bool privileged);

/* Removes the frame and all above it, so that the function that it belongs to runs again. */
void frames_pop_through(struct stack *stack, struct stack_frame *frame);

/* Leaves only a bottom frame of this kind. Parked stacks stay. */
void frames_restart(struct stack *stack, enum frame_kind base);

/* The topmost frame that is not the kernel's. In the kernel, that is the one that entered it. */
struct stack_frame *frames_user_top(const struct stack *stack);

/* Puts a hole in place of the kernel's frames or, if not `privileged`, of all frames. */
void frames_forget(struct stack *stack, bool privileged);
