#include "daemon/decode/coresight/etm/cortex_m.h"

#include "daemon/arch/arm/levels.h"
#include "daemon/arch/arm/traits.h"
#include "daemon/decode/coresight/etm/exception.h"
#include "daemon/decode/engine/block_scanner.h"

/*
 * An entry of `resumes` is either an even address, with its exception level plus one from bit
 * LEVEL_SHIFT up, or one of the two RESUME_ values.
 */
enum {
    RESUME_UNKNOWN = 1,
    RESUME_IN_ANOTHER_TASK = 3,
    LEVEL_SHIFT = 32,
};

static bool is_address(uint64_t resume)
{
    return resume != CALL_UNKNOWN && resume % 2 == 0;
}

static void forget_after_gap(struct cortex_m_nesting *nesting, const struct flow_writer *writer)
{
    if (nesting->gaps != flow_writer_gap_count(writer))
        *nesting = (struct cortex_m_nesting){.gaps = flow_writer_gap_count(writer)};
}

const struct block *cortex_m_return_block(const struct mapped_range *range,
                                          const struct block *block, enum cortex_m_task task)
{
    if (block->mode != ARM_T32)
        return NULL;
    uint32_t variant = block_scanner_own_variant(ARM_T32, false, block->size << 2 | task);
    const struct block *found = block_cache_find(&range->image->blocks, block->offset, variant);
    if (found)
        return found;
    struct block_scan scan = {.offset = block->offset, .mode = ARM_T32};
    block_scanner_read(&scan, range, block->size);
    if (scan.size != block->size)
        return NULL;
    scan.last.indirect = true;
    scan.switches_stack = task == CORTEX_M_TASK_BY_CODE ? arm_sets_process_stack(range, block)
                                                        : task == CORTEX_M_ANOTHER_TASK;
    return block_scanner_add(range, &scan, variant, BLOCK_EXCEPTION_RETURN);
}

/*
 * Turns the flow's last branch into an exception return. Returns the new block, or NULL if the flow
 * does not end in an indirect branch.
 */
static const struct block *recast_return(struct flow_writer *writer, enum cortex_m_task task)
{
    const struct mapped_range *range = NULL;
    const struct block *block = flow_writer_find_open_branch(writer, &range);
    if (block)
        block = cortex_m_return_block(range, block, task);
    if (block)
        flow_writer_replace_open_branch(writer, range, block);
    return block;
}

static void push_resume(struct cortex_m_nesting *nesting, uint64_t resume)
{
    nesting->is_returning = false;
    call_stack_push(&nesting->resumes, resume == CALL_UNKNOWN ? RESUME_UNKNOWN : resume);
}

void cortex_m_note_exception(struct cortex_m_nesting *nesting, struct flow_writer *writer,
                             uint64_t address)
{
    forget_after_gap(nesting, writer);
    push_resume(nesting, (uint64_t)(arm_level_of(flow_writer_privilege(writer)) + 1)
                                 << LEVEL_SHIFT |
                             (uint32_t)address);
}

void cortex_m_add_exception_return(struct cortex_m_nesting *nesting, struct flow_writer *writer)
{
    forget_after_gap(nesting, writer);
    if (nesting->is_returning)
        return;
    nesting->is_returning = true;
    nesting->left = call_stack_return(&nesting->resumes);
    const struct block *block =
        recast_return(writer, nesting->left == RESUME_IN_ANOTHER_TASK ? CORTEX_M_ANOTHER_TASK
                                                                      : CORTEX_M_TASK_BY_CODE);
    if (block && block->switches_stack)
        nesting->left = RESUME_IN_ANOTHER_TASK;
}

void cortex_m_arrive(struct cortex_m_nesting *nesting, struct flow_writer *writer, uint64_t address)
{
    forget_after_gap(nesting, writer);
    /*
     * A return to anywhere else is a switch of tasks, but a fault's handler may skip one
     * instruction.
     */
    if (nesting->is_returning && is_address(nesting->left) &&
        (uint32_t)(address - nesting->left) > 4)
        recast_return(writer, CORTEX_M_ANOTHER_TASK);
    nesting->is_returning = false;
}

/*
 * In tail-chaining the core leaves the saved registers on its stack. That is written as a return,
 * and then at once a new exception. If the return address is not known, the return leads straight
 * to the next handler.
 */
void cortex_m_add_chained_exception(struct cortex_m_nesting *nesting, struct flow_writer *writer,
                                    const struct etm_unit *unit, uint32_t number)
{
    forget_after_gap(nesting, writer);
    const struct mapped_range *range = NULL;
    if (flow_writer_find_open_branch(writer, &range))
        cortex_m_add_exception_return(nesting, writer);
    if (nesting->is_returning && is_address(nesting->left)) {
        struct privilege handlers = flow_writer_privilege(writer);
        flow_writer_set_privilege(writer,
                                  arm_privilege_at((int)(nesting->left >> LEVEL_SHIFT) - 1));
        etm_add_exception(writer, unit, number, (uint32_t)nesting->left, ARM_T32);
        flow_writer_set_privilege(writer, handlers);
    } else {
        flow_writer_count_exception(writer);
        recast_return(writer, CORTEX_M_SAME_TASK);
    }
    if (nesting->is_returning)
        push_resume(nesting, nesting->left);
}
