#include "daemon/replay/stack/frames.h"

#include <string.h>

enum {
    ASSURED_DEPTH = 64 /* a stack may grow this deep even when the budget is spent */
};

bool frame_has_landing_pad(const struct stack_frame *frame, const struct place *pad)
{
    uint64_t offset = 0;
    return frame_has_place(frame) && places_share_mapping(&frame->resume, pad) &&
           image_landing_pad(place_image(pad), frame->resume.offset - frame->call_size, &offset) &&
           offset == pad->offset;
}

static void drop_outer_half(struct stack *stack)
{
    uint32_t kept = stack_depth(stack) / 2;
    uint64_t returned = (stack->top - kept)->returned;
    memmove(stack->frames + 1, stack->top - kept + 1, kept * sizeof *stack->top);
    frames_restart(stack, FRAME_HOLE);
    stack->frames[0].returned = returned;
    for (uint32_t i = 0; i < kept; i++)
        (++stack->top)->context = NO_CONTEXT;
    stack->overflows++;
}

static void make_room(struct stack *stack)
{
    uint32_t depth = stack_depth(stack);
    if (depth >= stack->max_depth ||
        (depth >= ASSURED_DEPTH && budget_is_spent(stack->budget, RESOURCE_PROFILE_BYTES))) {
        drop_outer_half(stack);
        return;
    }
    uint32_t capacity = MIN(2 * depth, stack->max_depth);
    budget_charge(stack->budget, RESOURCE_PROFILE_BYTES,
                  (capacity - depth) * sizeof *stack->frames);
    stack->frames = g_renew(struct stack_frame, stack->frames, capacity + 1);
    stack->top = stack->frames + depth;
    stack->last = stack->frames + capacity;
}

void frames_push(struct stack *stack, struct stack_frame frame)
{
    if (stack->top == stack->last)
        make_room(stack);
    frame.context = stack->context;
    stack->context = NO_CONTEXT;
    *++stack->top = frame;
}

void frames_push_hole(struct stack *stack, bool privileged)
{
    const struct stack_frame *top = stack->top;
    if (top->kind == FRAME_HOLE && (top == stack->frames || top->resume.privileged == privileged)) {
        stack->top->returned = UINT64_MAX;
        stack->context = NO_CONTEXT;
        return;
    }
    frames_push(stack, (struct stack_frame){
                           .resume.privileged = privileged,
                           .returned = UINT64_MAX,
                           .kind = FRAME_HOLE,
                       });
}

void frames_pop_through(struct stack *stack, struct stack_frame *frame)
{
    stack->context = frame->context;
    stack->top = frame - 1;
    if (frame_is_call(frame))
        stack->top->returned |= stack_return_bit(&frame->resume);
}

void frames_restart(struct stack *stack, enum frame_kind base)
{
    stack->top = stack->frames;
    stack->frames[0] = (struct stack_frame){
        .returned = base == FRAME_HOLE ? UINT64_MAX : 0,
        .kind = (uint8_t)base,
    };
    stack->unwinding = (struct unwinding){0};
    stack->context = NO_CONTEXT;
}

struct stack_frame *frames_user_top(const struct stack *stack)
{
    struct stack_frame *frame = stack->top;
    while (frame->resume.privileged)
        frame--;
    return frame;
}

void frames_forget(struct stack *stack, bool privileged)
{
    struct stack_frame *boundary = frames_user_top(stack);
    if (!privileged || !frame_is_exception(boundary)) {
        frames_restart(stack, FRAME_HOLE);
        return;
    }
    stack->top = boundary;
    stack->context = NO_CONTEXT;
    frames_push_hole(stack, true);
}
