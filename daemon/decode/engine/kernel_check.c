#include "daemon/decode/engine/kernel_check.h"

#include "daemon/base/hot_loop.h"

void kernel_check_image(struct kernel_check *check, const struct image *image)
{
    check->has_met_kernel |= image->sites.list != NULL;
    check->is_in_doubt |= image->sites.is_unpatched || image->sites.lacks_expectation;
}

/* A word does not say where its run is mapped, so offsets stand for addresses. This is never 0. */
static inline uint64_t mark_of(uint64_t offset)
{
    return (uint32_t)offset | UINT64_C(1) << 32;
}

/* Checks a return's target. */
static void arrive(struct kernel_check *check, uint64_t offset, const struct symbol *symbol,
                   bool after_call)
{
    const struct block *from = run_last_block(g_steal_pointer(&check->returning));
    uint64_t expected = call_stack_return(&check->calls);
    bool is_expected = expected == mark_of(offset);
    if (from->switches_stack || (!is_expected && !after_call))
        check->calls.depth = 0;
    else if (expected == CALL_UNKNOWN ? symbol && symbol == from->symbol : !is_expected)
        check->is_in_doubt = true;
}

static void take_exception(struct kernel_check *check, const struct place *resume)
{
    if (check->returning)
        arrive(check, resume->offset, resume->symbol, resume->after_call);
    call_stack_push(&check->calls, CALL_UNKNOWN);
}

static void take_run(struct kernel_check *check, const struct run *run)
{
    if (check->returning)
        arrive(check, run->blocks[0]->offset, run->blocks[0]->symbol, run->blocks[0]->after_call);
    if (run->exit == RUN_CALLS)
        call_stack_push(&check->calls, mark_of(run->end));
    else if (run_last_block(run)->kind == BLOCK_RETURN)
        check->returning = run;
    else if (run->exit == RUN_LEAVES_STACK)
        call_stack_leave_exception(&check->calls);
}

/*
 * The same for as long as calls and returns pair up. It returns the next word. It has no branch
 * that depends on a run, since the processor would have to wait for each run to learn if it guessed
 * right.
 */
static HOT_LOOP const flow_word *take_plain_runs(struct kernel_check *check, const flow_word *word,
                                                 const flow_word *end)
{
    const struct run *last = check->returning;
    if (last && last->exit != RUN_RETURNS)
        return word;
    uint64_t *returns = check->calls.returns;
    unsigned top = check->calls.top;
    unsigned depth = check->calls.depth;
    unsigned pops = last != NULL;
    for (; word < end && !flow_word_is_event(*word); word++) {
        const struct run *run = flow_run(*word);
        unsigned misfits = (returns[top % CALL_STACK_SIZE] != mark_of(run->start)) | (depth == 0);
        if (G_UNLIKELY((misfits & pops) | (run->exit & RUN_LEAVES_STACK)))
            break;
        unsigned pushes = run->exit & RUN_CALLS;
        top = top - pops + pushes;
        depth = MIN(depth - pops + pushes, CALL_STACK_SIZE);
        /* The slot past the stack takes what is not pushed. */
        returns[(top % CALL_STACK_SIZE & -pushes) | (CALL_STACK_SIZE & (pushes - 1))] =
            mark_of(run->end);
        pops = run->exit / RUN_RETURNS;
        last = run;
    }
    check->calls.top = top;
    check->calls.depth = depth;
    check->returning = pops ? last : NULL;
    return word;
}

static void forget_calls(struct kernel_check *check)
{
    check->calls.depth = 0;
    check->returning = NULL;
}

void kernel_check_words(struct kernel_check *check, const struct flow *flow, size_t end,
                        bool are_privileged)
{
    size_t first = check->checked_words;
    check->checked_words = end;
    if (!are_privileged || !check->has_met_kernel || check->is_in_doubt) {
        forget_calls(check);
        return;
    }
    const flow_word *last = flow->words + end;
    for (const flow_word *word = flow->words + first;
         (word = take_plain_runs(check, word, last)) < last; word++) {
        if (!flow_word_is_event(*word))
            take_run(check, flow_run(*word));
        else if (flow_event_of(flow, *word)->type == FLOW_EXCEPTION)
            take_exception(check, &flow_event_of(flow, *word)->exception.resume);
    }
}

void kernel_check_gap(struct kernel_check *check, enum gap_reason reason, bool is_privileged)
{
    forget_calls(check);
    check->is_in_doubt |= is_privileged && (reason == GAP_WRONG_IMAGE || reason == GAP_DAMAGED ||
                                            reason == GAP_ELIDED);
}
