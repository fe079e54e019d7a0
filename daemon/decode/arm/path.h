/* Checks an exception's address against the code before it. For whoever may use the writer. */
#pragma once

#include "daemon/arch/arm/instruction.h"
#include "daemon/decode/flow_writer.h"

/* No real code goes this far without a branch. */
#define ARM_MAX_STRAIGHT_BYTES (256 << 10)

/*
 * Whether code can run from `start` to `*end` with nothing for trace to report, as far as the code
 * is there. An end that is inside an instruction is moved back to its start.
 */
bool arm_runs_straight_to(struct flow_writer *writer, uint64_t start, uint64_t *end,
                          enum instruction_set mode, bool waits_are_traced);
