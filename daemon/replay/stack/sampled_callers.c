#include "daemon/replay/stack/sampled_callers.h"

#include "daemon/replay/stack/frames.h"

/*
 * Compares the traced frames with the sample's, from the top down. Returns the index of the first
 * sampled frame that the trace lacks. The index is valid only if *agrees is set.
 */
static guint match(const struct stack *stack, const struct unwound *sample, bool *agrees)
{
    const struct unwound_frame *frames = (const void *)sample->frames->data;
    guint next = 1;
    bool has_skipped = false;
    *agrees = false;
    for (const struct stack_frame *frame = stack->top; frame > stack->frames; frame--) {
        if (frame->kind == FRAME_LOCAL_CALL)
            continue;
        if (frame->kind != FRAME_CALL || next == sample->frames->len)
            return 0;
        if (frames[next].place.ip == frame->resume.ip)
            next++;
        else if (next == 1 && !has_skipped) /* a function with no frame record hides its caller */
            has_skipped = true;
        else
            return 0;
    }
    if (next == sample->frames->len)
        return 0;
    /*
     * With no frame in common, only the call itself can show that no frame is missing in between.
     */
    struct place outermost = has_skipped ? frame_site(stack->frames + 1) : frames[0].place;
    const struct function *function = place_function(&outermost);
    *agrees =
        next > 1 || (!has_skipped && frames[1].is_sure) ||
        (function && frames[1].callee == outermost.ip - (outermost.offset - function->offset));
    return next;
}

bool stack_complete_from_sample(struct stack *stack, const struct unwound *sample)
{
    bool agrees = false;
    guint first_new = match(stack, sample, &agrees);
    if (!agrees || (stack->frames->kind != FRAME_HOLE && stack->frames->kind != FRAME_CHOICE))
        return false;
    uint32_t depth = stack_depth(stack);
    g_autofree struct stack_frame *traced = g_memdup2(stack->frames, (depth + 1) * sizeof *traced);
    frames_restart(stack, sample->rooted ? FRAME_ROOT : FRAME_HOLE);
    stack->frames->returned = UINT64_MAX;
    for (guint i = sample->frames->len; i-- > first_new;) {
        const struct unwound_frame *frame = &g_array_index(sample->frames, struct unwound_frame, i);
        frames_push(stack, (struct stack_frame){
                               .resume = frame->place,
                               .returned = UINT64_MAX,
                               .call_size = frame->call_size,
                           });
    }
    for (uint32_t i = 1; i <= depth; i++)
        frames_push(stack, traced[i]);
    return true;
}
