/* Gives Arm's exception numbers their meaning. For whoever may use the builder. */
#pragma once

#include "daemon/decode/arm/instruction.h"
#include "daemon/decode/builder.h"
#include "daemon/decode/unit.h"

/* `resume` is the preferred return address, and `mode` is that of the code there. */
void arm_add_exception(struct builder *builder, const struct unit *unit, uint32_t number,
                       uint64_t resume, enum arm_mode mode);

/* For one whose place the trace does not give, such as a reset. */
void arm_add_unplaced_exception(struct builder *builder);
