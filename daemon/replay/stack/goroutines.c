#include "daemon/replay/stack/goroutines.h"

#include "daemon/replay/stack/frames.h"
#include "daemon/replay/stack/parked.h"

enum {
    /* More frames than the runtime has between mcall or morestack and what they lead to. */
    RUNTIME_REACH = 12,
};

static enum go_role role_of(const struct stack_frame *frame)
{
    return frame_has_place(frame) ? symbol_go_role(frame->resume.symbol) : GO_NONE;
}

/* The innermost frame of a function with the role, if it is near the top; or NULL. */
static struct stack_frame *find_near_top(const struct stack *stack, enum go_role role)
{
    struct stack_frame *frame = stack->top;
    for (; frame_is_call(frame) && stack->top - frame < RUNTIME_REACH; frame--) {
        if (role_of(frame) == role)
            return frame;
    }
    return NULL;
}

/*
 * A panic looks for deferred calls frame by frame, and stops at the frame that recovers. Counting
 * its steps tells which frame of a recursive function that is. Returns how many steps this call
 * adds. Before Go 1.21 each search visits its first frame twice, so its start counts as -1.
 */
static int count_panic_steps(const struct transfer *transfer)
{
    enum go_role from = symbol_go_role(transfer->from.symbol);
    enum go_role to = symbol_go_role(transfer->to.symbol);
    if (to == GO_NEXT_DEFERS || to == GO_VISIT_FRAME)
        return 1;
    if (from != GO_NEXT_DEFERS && from != GO_NEXT_OPEN_DEFERS)
        return 0;
    return to == GO_UNWIND_ONE ? 1 : to == GO_TRACEBACK ? -1 : 0;
}

bool goroutines_must_see(const struct transfer *transfer)
{
    const struct block *block = transfer->block;
    if (block->kind == BLOCK_CALL)
        return symbol_go_role(transfer->to.symbol) == GO_SCHEDULE ||
               count_panic_steps(transfer) != 0;
    if (!block->indirect)
        return false;
    enum go_role from = symbol_go_role(transfer->from.symbol);
    return from == GO_ENTER || from == GO_PREEMPT || from == GO_JUMP_TO_DEFERRED ||
           symbol_go_role(transfer->to.symbol) == GO_EXIT;
}

/* The frame of the call to the innermost panic, which keeps that panic's count; or NULL. */
static struct stack_frame *find_panic(const struct stack *stack)
{
    struct stack_frame *frame = find_near_top(stack, GO_PANIC);
    return frame && frame_is_call(frame - 1) ? frame - 1 : NULL;
}

static void note_panic_steps(struct stack *stack, const struct transfer *transfer)
{
    struct stack_frame *panic = find_panic(stack);
    if (panic && panic->panic_steps < INT16_MAX)
        panic->panic_steps = (int16_t)(panic->panic_steps + count_panic_steps(transfer));
}

static void restart(struct stack *stack, enum frame_kind base)
{
    frames_restart(stack, base);
    parked_reset(stack, false);
}

/*
 * The scheduler starts. It runs on the thread's own stack, and the goroutine may now go to any
 * thread, so only the frames from mcall or morestack upwards stay.
 */
static void leave_goroutine(struct stack *stack)
{
    struct stack_frame *first = find_near_top(stack, GO_LEAVE);
    if (!first)
        return;
    struct stack_frame *last = stack->top;
    restart(stack, FRAME_ROOT);
    for (; first <= last; first++)
        frames_push(stack, *first);
}

/* The goroutine that called mcall or morestack goes on after that call. */
static enum outcome resume_same(struct stack *stack, const struct place *target)
{
    struct stack_frame *left = find_near_top(stack, GO_LEAVE);
    if (!left || !frame_returns_to(left - 1, target)) {
        restart(stack, FRAME_HOLE);
        return OUTCOME_UNWOUND;
    }
    frames_pop_through(stack, left - 1);
    return OUTCOME_RETURNED;
}

/* The frame at which the panic's search stopped, or else the first that its steps cannot count. */
static struct stack_frame *find_searched(struct stack_frame *panic, bool counts_all)
{
    struct stack_frame *frame = panic;
    /* Since Go 1.22 the panic's own caller takes a step too. */
    for (int steps = panic->panic_steps - counts_all; steps > 0 && frame_has_place(frame);
         steps--) {
        /*
         * The steps leave out frames of C. Before Go 1.22 they also leave out the frames that an
         * older panic has searched.
         */
        enum go_role role = role_of(frame);
        if (role == GO_CALLBACK || (role == GO_PANIC && !counts_all))
            break;
        frame--;
    }
    return frame;
}

/* Unwinds to the frame that has recovered from a panic. */
static void recover(struct stack *stack, const struct transfer *transfer)
{
    const struct place *target = &transfer->to;
    struct stack_frame *panic = find_panic(stack);
    if (!panic) {
        restart(stack, FRAME_HOLE);
        return;
    }
    bool counts_all = place_image(&transfer->from)->go_counts_all_frames;
    struct stack_frame *frame = find_searched(panic, counts_all);
    struct place site = frame_site(frame);
    /*
     * Before Go 1.22 the search also passes over functions whose deferred calls are not compiled
     * inline. Those resume after a call, and are found as the target of a longjmp is.
     */
    bool may_have_passed = !counts_all && target->after_call;
    if (!frame_has_place(frame) && !may_have_passed)
        restart(stack, FRAME_HOLE);
    else if (panic->panic_steps < INT16_MAX && places_share_function(target, &site))
        frames_pop_through(stack, frame);
    else
        parked_unwind(stack, transfer);
}

/* Takes the branch by which gogo enters a goroutine. */
static enum outcome enter_goroutine(struct stack *stack, const struct transfer *transfer)
{
    const struct place *target = &transfer->to;
    enum go_role caller = role_of(stack->top);
    if (caller == GO_RECOVER) {
        recover(stack, transfer);
        return OUTCOME_UNWOUND;
    }
    /* A goroutine that need not wait after all is run again at once, without the scheduler. */
    bool is_kept = caller == GO_EXECUTE && role_of(stack->top - 1) == GO_WAIT;
    if (caller == GO_GROW || is_kept)
        return resume_same(stack, target);
    restart(stack, place_starts_function(target) ? FRAME_ROOT : FRAME_HOLE);
    return OUTCOME_UNWOUND;
}

/* asyncPreempt was called by way of a signal, and jumps back to about where the signal struck. */
static enum outcome end_preemption(struct stack *stack, const struct place *target)
{
    if (frame_is_signal(stack->top) && places_share_function(&stack->top->resume, target))
        frames_pop_through(stack, stack->top);
    else
        restart(stack, FRAME_HOLE);
    return OUTCOME_RETURNED;
}

/*
 * Before Go 1.18, a deferred call takes the place of deferreturn, and returns to the instruction
 * that called deferreturn.
 */
static enum outcome jump_to_deferred(struct stack *stack)
{
    struct stack_frame *frame = stack->top;
    if (!frame_is_call(frame) || !frame_is_call(frame - 1)) {
        restart(stack, FRAME_HOLE);
        return OUTCOME_UNWOUND;
    }
    struct stack_frame again = {.resume = frame_site(frame - 1), .kind = FRAME_CALL};
    frames_pop_through(stack, frame - 1);
    frames_push(stack, again);
    return OUTCOME_CALLED;
}

bool goroutines_branch(struct stack *stack, const struct transfer *transfer, enum outcome *outcome)
{
    if (transfer->block->kind == BLOCK_CALL) {
        if (symbol_go_role(transfer->to.symbol) == GO_SCHEDULE)
            leave_goroutine(stack);
        else
            note_panic_steps(stack, transfer);
        return false;
    }
    switch (symbol_go_role(transfer->from.symbol)) {
    case GO_ENTER:
        *outcome = enter_goroutine(stack, transfer);
        break;
    case GO_PREEMPT:
        *outcome = end_preemption(stack, &transfer->to);
        break;
    case GO_JUMP_TO_DEFERRED:
        *outcome = jump_to_deferred(stack);
        break;
    default: /* the goroutine's first function has returned to goexit */
        restart(stack, FRAME_ROOT);
        *outcome = OUTCOME_RETURNED;
        break;
    }
    return true;
}

bool goroutines_replace_call(const struct stack_frame *signal, const struct place *target)
{
    return !place_image(&signal->resume) && frame_is_call(signal - 1) &&
           symbol_go_role(target->symbol) == GO_SIGNAL_PANIC;
}
