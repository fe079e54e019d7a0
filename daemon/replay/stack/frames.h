/* What the files of this folder do to a stack's frames. */
#pragma once

#include "daemon/image/functions.h"
#include "daemon/replay/stack/stack.h"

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

/* Whether it says where a function is to go on. */
static inline bool frame_has_place(const struct stack_frame *frame)
{
    return frame->kind < FRAME_HOLE;
}

/* The instruction that made the frame, or that it interrupted. */
static inline struct place frame_site(const struct stack_frame *frame)
{
    struct place site = place_moved(frame->resume, -frame->call_size);
    site.is_return_address = false;
    return site;
}

/* The memory that there is for the stack's frames. */
static inline size_t frames_size(const struct stack *stack)
{
    return (size_t)(stack->last - stack->frames + 1) * sizeof *stack->frames;
}

/* NULL if its bounds are not known. */
const struct function *place_function(const struct place *place);

bool place_starts_function(const struct place *place);

/* False if the function is not known. */
bool places_share_function(const struct place *a, const struct place *b);

/* Whether the frame's call would unwind to the place. */
bool frame_has_landing_pad(const struct stack_frame *frame, const struct place *pad);

/* The frame takes over the running function's context. */
void frames_push(struct stack *stack, struct stack_frame frame);
void frames_push_hole(struct stack *stack, bool privileged);

/* The function that the frame belongs to runs again. */
void frames_pop_through(struct stack *stack, struct stack_frame *frame);

/* Leaves only a base of this kind. */
void frames_restart(struct stack *stack, enum frame_kind base);

/* The frame from which the kernel was entered; or the base. */
struct stack_frame *frames_user_top(const struct stack *stack);

/* Forgets the frames of the kernel, and for user mode all of them. */
void frames_forget(struct stack *stack, bool privileged);
