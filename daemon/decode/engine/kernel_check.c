#include "daemon/decode/engine/kernel_check.h"

void kernel_check_image(struct kernel_check *check, const struct image *image)
{
    check->has_met_kernel |= image->sites.list != NULL;
    check->is_in_doubt |= image->sites.is_unpatched || image->sites.lacks_expectation;
}

/*
 * Checks a return's target. It compares offsets, as a word does not say where its block is mapped.
 */
static void arrive(struct kernel_check *check, uint64_t offset, const struct symbol *symbol,
                   bool after_call)
{
    const struct block *from = g_steal_pointer(&check->returning);
    uint64_t expected = call_stack_return(&check->calls);
    if (from->switches_stack || (expected != offset && !after_call))
        check->calls.depth = 0;
    else if (expected == CALL_UNKNOWN ? symbol && symbol == from->symbol : expected != offset)
        check->is_in_doubt = true;
}

static void take_exception(struct kernel_check *check, const struct place *resume)
{
    if (check->returning)
        arrive(check, resume->offset, resume->symbol, resume->after_call);
    call_stack_push(&check->calls, CALL_UNKNOWN);
}

/* Only a run's last block can call or return. */
static void take_run(struct kernel_check *check, const struct run *run)
{
    if (check->returning)
        arrive(check, run->blocks[0]->offset, run->blocks[0]->symbol, run->blocks[0]->after_call);
    const struct block *block = run_last_block(run);
    if (block->kind == BLOCK_CALL && block->target == block->size && !block->indirect)
        return; /* it only reads the program counter */
    if (block->kind == BLOCK_CALL)
        call_stack_push(&check->calls, block->offset + block->size);
    else if (block->kind == BLOCK_RETURN)
        check->returning = block;
    else if (block->kind == BLOCK_EXCEPTION_RETURN)
        call_stack_leave_exception(&check->calls);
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
    for (const flow_word *word = flow->words + first; word < flow->words + end; word++) {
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
