/*
 * Tells the engine's follower what ETMv4 and ETE packets say. Each atom becomes one of the
 * follower's decisions. One worker at a time may use it.
 *
 * In a kernel that may differ from its image, the follower takes its blocks from a plan, which says
 * what form each patch site had. site_solver.h makes the plans.
 */
#pragma once

#include "daemon/decode/coresight/etm/cortex_m.h"
#include "daemon/decode/coresight/etm4/reader.h"
#include "daemon/decode/engine/follower.h"

struct site_step {
    const struct patch_site *site;
    uint8_t form;
};

/* The forms of the patch sites up to the trace's next address, as far as they are sure. */
struct site_plan {
    bool is_made;
    const struct site_step *steps; /* in reverse order: the next step is the last entry */
    size_t count;

    /*
     * If the routes that fit the trace part and then meet again, the plan ends early: after this
     * many atoms, at the address `meeting`. Else this is 0.
     */
    uint32_t atoms_to_meeting;
    uint64_t meeting;
    bool is_local; /* no call or return lies between the first unsure site and `meeting` */
    bool has_skipped;
};

struct etm4_interpreter {
    struct follower follower; /* first, so that its hooks can find the rest */
    const struct etm_unit *unit;
    struct etm4_reader *reader;

    /* What the trace has said of the core. */
    bool aarch64;
    bool thumb;
    struct thread_ids ids;
    struct cortex_m_nesting nesting;

    bool tries_sites; /* kernel code is followed by plans in this reading */
    struct site_plan plan;
    struct return_stack returns_before_skip;
};

/* Forgets all that the trace has said. The interpreter must start zeroed. */
void etm4_interpreter_reset(struct etm4_interpreter *etm4, const struct etm_unit *unit,
                            struct etm4_reader *reader);

/* Call after etm4_reader_start(). */
void etm4_interpreter_start_chunk(struct etm4_interpreter *etm4, bool tries_sites);

/* Takes any packet. Speculation must have been resolved. */
void etm4_interpreter_take_packet(struct etm4_interpreter *etm4, const struct etm4_packet *packet);

/* The follower must be settled. */
void etm4_interpreter_take_address(struct etm4_interpreter *etm4, struct etm4_address address);

static inline struct code_address etm4_code_address(const struct etm4_interpreter *etm4,
                                                    struct etm4_address address)
{
    if (etm4->aarch64)
        return (struct code_address){address.value, ARM_A64};
    return (struct code_address){(uint32_t)address.value, address.thumb ? ARM_T32 : ARM_A32};
}

static inline bool etm4_interpreter_needs_plan(const struct etm4_interpreter *etm4)
{
    return etm4->follower.pick_block != NULL;
}

/* Whether this packet ends the current plan. */
static inline bool etm4_packet_ends_plan(const struct etm4_packet *packet)
{
    return (packet->type == ETM4_TARGET && packet->has_address) || packet->type == ETM4_EXCEPTION ||
           packet->type == ETM4_Q || packet->type == ETM4_TRACE_ON ||
           packet->type == ETM4_DISCARD || packet->type == ETM4_TRANSACTION_FAIL;
}

/*
 * Use this while the interpreter needs a plan. Atoms must then come one by one, as the plan can end
 * at any of them.
 */
void etm4_interpreter_take_planned_atom(struct etm4_interpreter *etm4, bool taken);

/* Adds a gap, and passes over the trace up to the end of the plan, or else to the next address. */
void etm4_interpreter_skip_unplanned(struct etm4_interpreter *etm4, enum gap_reason reason);
