/*
 * Checks OpenCSD's output against the code, and writes it as flow. The library calls each item of
 * output an element. The commonest is a range, which is a series of instructions that ran. One
 * worker at a time may use this.
 */
#pragma once

#include "daemon/arch/arm/instruction.h"
#include "daemon/decode/coresight/etm/cortex_m.h"
#include "daemon/decode/coresight/etm4/packet.h"

#include <opencsd/c_api/opencsd_c_api.h>

struct elements {
    const struct etm_unit *unit;
    struct flow_writer *writer;
    enum instruction_set mode;
    bool synced;
    int64_t ranges_left;              /* how many more the library may report */
    struct thread_ids ids_in_packets; /* as seen since the reset; OpenCSD keeps stale ones */

    bool have_failed; /* what the library says is void until it is reset */
    enum gap_reason failure;

    /* The rest is private. */
    struct thread_ids ids;
    struct cortex_m_nesting nesting;
    GQueue walks; /* those expected and not yet reported: see elements_expect_walk() */
};

/* Forgets all that the trace has said, and frees what was kept of it. It starts zeroed. */
void elements_reset(struct elements *elements, const struct etm_unit *unit,
                    struct flow_writer *writer);

void elements_fail(struct elements *elements, enum gap_reason reason);

/*
 * Call for each ETMv4 exception and PTM waypoint update. The library walks the code in search of
 * its address, and reports the walk however far it strays. `index` is the packet's, in the
 * library's count.
 */
void elements_expect_walk(struct elements *elements, ocsd_trc_index_t index,
                          struct etm4_address goal);

void elements_take(struct elements *elements, ocsd_trc_index_t index,
                   const ocsd_generic_trace_elem *element);

static inline enum instruction_set elements_mode_of(ocsd_isa isa)
{
    return isa == ocsd_isa_aarch64 ? ARM_A64 : isa == ocsd_isa_arm ? ARM_A32 : ARM_T32;
}
