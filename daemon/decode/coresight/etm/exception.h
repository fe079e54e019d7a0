/* Turns the exception numbers in ETM trace into flow. Only the flow writer's worker may call. */
#pragma once

#include "daemon/arch/arm/instruction.h"
#include "daemon/decode/coresight/etm/unit.h"
#include "daemon/decode/engine/flow_writer.h"

/* `resume` is the preferred return address, and `mode` is that of the code there. */
void etm_add_exception(struct flow_writer *writer, const struct etm_unit *unit, uint32_t number,
                       uint64_t resume, enum instruction_set mode);

/* A reset needs special care: the address in its packet does not say how far the code had got. */
bool etm_exception_is_reset(const struct etm_unit *unit, uint32_t number);

/* ETMv4 reports it as an exception when a Cortex-M core saves its floating-point registers. */
static inline bool etm_exception_has_no_handler(const struct etm_unit *unit, uint32_t number)
{
    return unit->core_kind == CORE_KIND_M && etm_unit_is_v4(unit) && number == 25;
}

/* Adds an exception whose address the trace does not give, such as a reset. */
void etm_add_unplaced_exception(struct flow_writer *writer);
