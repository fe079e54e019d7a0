/*
 * Checks an address that the trace gives against the code before it. Only the flow writer's worker
 * may call.
 */
#pragma once

#include "daemon/decode/engine/flow_writer.h"

/* No real code goes this far without a branch. */
#define STRAIGHT_CODE_MAX_BYTES (256 << 10)

/*
 * Whether code can run from `start` to `*end` with nothing for trace to report. Missing code is
 * assumed to. If `*end` is inside an instruction, it is moved back to that instruction's start.
 */
bool straight_code_leads_to(struct flow_writer *writer, uint64_t start, uint64_t *end,
                            enum instruction_set mode, bool waits_are_traced);
