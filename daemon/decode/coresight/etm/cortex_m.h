/*
 * Works out how Cortex-M cores leave exceptions. They have no instruction for it: any indirect
 * branch to a special value returns, and only the trace says so. So the block that has already been
 * written is swapped for one that ends in an exception return. Only the worker that uses the flow
 * writer may call.
 */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"
#include "daemon/decode/engine/call_stack.h"
#include "daemon/decode/engine/flow_writer.h"

/* The exceptions that are being handled, as far as they are known. It starts zeroed. */
struct cortex_m_nesting {
    struct call_stack resumes; /* their preferred return addresses */
    uint32_t gaps;     /* flow_writer_gap_count() when last used; a new gap resets all this */
    bool is_returning; /* from an exception, to an address that has not come yet */
    uint64_t left;     /* what was popped from `resumes` for that exception */
};

/*
 * Whether the address is not a real one. EXC_RETURN and FNC_RETURN stand for an address that the
 * core has yet to pop from its stack. So does 0xfffffffe, which ETMv4 gives for an exception that
 * comes before that pop.
 */
static inline bool cortex_m_is_marker(const struct etm_unit *unit, uint64_t address)
{
    return unit->core_kind == CORE_KIND_M && (uint32_t)address >= 0xfe000000;
}

/* Call after adding an exception that should return to this address. */
void cortex_m_note_exception(struct cortex_m_nesting *nesting, struct flow_writer *writer,
                             uint64_t address);

/* Says that the last branch returned from an exception. */
void cortex_m_add_exception_return(struct cortex_m_nesting *nesting, struct flow_writer *writer);

/* Call when it is known where a return has led, before anything more is added. */
void cortex_m_arrive(struct cortex_m_nesting *nesting, struct flow_writer *writer,
                     uint64_t address);

/* Adds an exception that is tail-chained, or that comes while another is being entered. */
void cortex_m_add_chained_exception(struct cortex_m_nesting *nesting, struct flow_writer *writer,
                                    const struct etm_unit *unit, uint32_t number);

/* Whose stack a Cortex-M exception returns to. */
enum cortex_m_task {
    CORTEX_M_TASK_BY_CODE, /* another's if the handler sets the process stack pointer */
    CORTEX_M_SAME_TASK,
    CORTEX_M_ANOTHER_TASK,
};

/* A variant of the block in which its last branch is an exception return; or NULL. */
const struct block *cortex_m_return_block(const struct mapped_range *range,
                                          const struct block *block, enum cortex_m_task task);
