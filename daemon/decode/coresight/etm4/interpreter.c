#include "daemon/decode/coresight/etm4/interpreter.h"

#include "daemon/arch/arm/levels.h"
#include "daemon/decode/coresight/etm/exception.h"
#include "daemon/decode/coresight/etm4/site_blocks.h"
#include "daemon/decode/engine/straight_code.h"

enum {
    RETURN_STACK_SIZE = 16 /* the architecture allows a unit 15 entries at most */
};

static struct etm4_interpreter *interpreter_of(struct follower *follower)
{
    return (struct etm4_interpreter *)follower;
}

static void forget_core(struct etm4_interpreter *etm4)
{
    etm4->aarch64 = etm4->thumb = false;
    etm4->ids = (struct thread_ids){0};
    etm4->nesting = (struct cortex_m_nesting){0};
    etm4->plan = (struct site_plan){0};
}

static void lose_sync(struct follower *follower)
{
    etm4_reader_drop_sync(interpreter_of(follower)->reader);
    forget_core(interpreter_of(follower));
}

static void arrive(struct follower *follower, uint64_t address)
{
    struct cortex_m_nesting *nesting = &interpreter_of(follower)->nesting;
    if (nesting->is_returning)
        cortex_m_arrive(nesting, follower->writer, address);
}

static bool is_marker(struct follower *follower, uint64_t address)
{
    return cortex_m_is_marker(interpreter_of(follower)->unit, address);
}

void etm4_interpreter_reset(struct etm4_interpreter *etm4, const struct etm_unit *unit,
                            struct etm4_reader *reader)
{
    struct follower_setup setup = {
        .return_stack_size = reader->config.return_stack ? RETURN_STACK_SIZE : 0,
        .waits_are_traced = reader->config.waits_are_traced,
        .may_omit_addresses = reader->config.uses_q,
        .lose_sync = lose_sync,
        .arrive = unit->core_kind == CORE_KIND_M ? arrive : NULL,
        .is_marker = unit->core_kind == CORE_KIND_M ? is_marker : NULL,
    };
    follower_init(&etm4->follower, reader->writer, &setup);
    etm4->unit = unit;
    etm4->reader = reader;
    forget_core(etm4);
}

void etm4_interpreter_skip_unplanned(struct etm4_interpreter *etm4, enum gap_reason reason)
{
    uint64_t address = etm4->follower.where == WHERE_AFTER_BRANCH
                           ? etm4->follower.after_branch.address
                           : etm4->follower.next.address;
    flow_writer_note_patched_kernel(etm4->follower.writer);
    if (reason == GAP_UNKNOWN_PATCH)
        flow_writer_add_unknown_patch(etm4->follower.writer, address, etm4->plan.is_local);
    else
        flow_writer_add_gap(etm4->follower.writer, reason, address);
    etm4->plan.has_skipped = true;
    etm4->returns_before_skip = etm4->follower.returns;
    follower_lose_track(&etm4->follower);
}

static const struct block *pick_planned_block(struct follower *follower,
                                              const struct mapped_range *range)
{
    bool waits_are_traced = follower->setup.waits_are_traced;
    const struct patch_site *site = NULL;
    const struct block *block =
        site_blocks_before(range, follower->next.address, waits_are_traced, &site);
    struct site_plan *plan = &interpreter_of(follower)->plan;
    if (site && plan->count > 0 && plan->steps[plan->count - 1].site == site) {
        unsigned form = plan->steps[--plan->count].form;
        if (range->image->sites.is_unpatched || (int)form != site->expected)
            flow_writer_note_patched_kernel(follower->writer);
        block = site_blocks_of_form(range, site, form, waits_are_traced);
    }
    if (!block && site)
        etm4_interpreter_skip_unplanned(interpreter_of(follower), GAP_UNKNOWN_PATCH);
    else if (!block)
        flow_writer_add_missing(follower->writer, follower->next.address);
    return block;
}

static void decide_on_plans(struct etm4_interpreter *etm4)
{
    bool is_in_kernel = flow_writer_privilege(etm4->follower.writer).kind == PRIVILEGE_KERNEL;
    bool needs_plan = etm4->tries_sites && is_in_kernel && etm4->aarch64;
    etm4->follower.pick_block = needs_plan ? pick_planned_block : NULL;
}

void etm4_interpreter_start_chunk(struct etm4_interpreter *etm4, bool tries_sites)
{
    etm4->tries_sites = tries_sites;
    etm4->plan = (struct site_plan){0};
    decide_on_plans(etm4);
}

void etm4_interpreter_take_planned_atom(struct etm4_interpreter *etm4, bool taken)
{
    struct site_plan *plan = &etm4->plan;
    follower_take_decision(&etm4->follower, taken);
    if (plan->atoms_to_meeting == 0 || --plan->atoms_to_meeting > 0)
        return;
    if (plan->has_skipped)
        follower_go_to(&etm4->follower, (struct code_address){plan->meeting, ARM_A64},
                       plan->is_local ? &etm4->returns_before_skip : NULL);
    *plan = (struct site_plan){0};
}

static void follow_core_state(struct etm4_interpreter *etm4, const struct etm4_core_state *state)
{
    struct follower *follower = &etm4->follower;
    /* A core state may come after the address that it applies to. */
    bool changes_mode = !follower->has_thread || etm4->aarch64 != state->aarch64;
    etm4->aarch64 = state->aarch64;
    if (changes_mode)
        follower_set_mode(follower,
                          etm4_code_address(etm4, (struct etm4_address){0, etm4->thumb}).mode);
    thread_ids_update(&etm4->ids, &state->ids);
    follower_set_thread(follower, etm_unit_tid(etm4->unit, &etm4->ids),
                        arm_privilege_at(state->exception_level));
    decide_on_plans(etm4);
}

void etm4_interpreter_take_address(struct etm4_interpreter *etm4, struct etm4_address address)
{
    if (cortex_m_is_marker(etm4->unit, address.value))
        return;
    struct code_address next = etm4_code_address(etm4, address);
    if (!etm4->follower.has_thread) /* the core may yet turn out to be in AArch64 */
        next.address = address.value;
    follower_take_address(&etm4->follower, next);
    etm4->thumb = address.thumb;
}

/*
 * Follows the code up to an exception, and returns the address at which it resumes. A Cortex-M core
 * restarts an instruction that it was in the middle of.
 */
static uint64_t walk_to_exception(struct etm4_interpreter *etm4, uint64_t end)
{
    if (etm4->unit->core_kind == CORE_KIND_M && follower_know_address(&etm4->follower))
        straight_code_leads_to(etm4->follower.writer, etm4->follower.next.address, &end,
                               etm4->follower.next.mode, etm4->reader->config.waits_are_traced);
    follower_walk_to(&etm4->follower, end);
    return end;
}

static void follow_exception(struct etm4_interpreter *etm4, const struct etm4_packet *packet)
{
    const struct etm_unit *unit = etm4->unit;
    if (!packet->has_address || etm_exception_is_reset(unit, packet->exception)) {
        etm_add_unplaced_exception(etm4->follower.writer);
        follower_forget_address(&etm4->follower);
        return;
    }
    if (cortex_m_is_marker(unit, packet->address.value)) {
        cortex_m_add_chained_exception(&etm4->nesting, etm4->follower.writer, unit,
                                       packet->exception);
        follower_forget_address(&etm4->follower);
        return;
    }
    struct code_address resume = etm4_code_address(etm4, packet->address);
    if (packet->at_target)
        etm4_interpreter_take_address(etm4, packet->address);
    else if (etm4->follower.where != WHERE_UNKNOWN && etm4->follower.where != WHERE_AFTER_EXCEPTION)
        resume.address = walk_to_exception(etm4, resume.address);
    if (etm_exception_has_no_handler(unit, packet->exception))
        return;
    if (etm4->follower.has_thread)
        etm_add_exception(etm4->follower.writer, unit, packet->exception, resume.address,
                          resume.mode);
    if (unit->core_kind == CORE_KIND_M)
        cortex_m_note_exception(&etm4->nesting, etm4->follower.writer, resume.address);
    follower_enter_handler(&etm4->follower, resume);
}

/* A Q packet gives only a count and a destination. That is enough if the way there is straight. */
static bool follow_straight_q(struct etm4_interpreter *etm4, uint32_t count, uint64_t destination)
{
    const struct block *block = follower_find_block(&etm4->follower);
    if (!block)
        return true;
    uint64_t start = etm4->follower.next.address;
    if (count < block->instructions) {
        if (start + block_instruction_start(block, count) != destination)
            return false;
        follower_walk_to(&etm4->follower, destination);
        return true;
    }
    bool falls_through = destination == start + block->size && block->may_fall_through;
    bool branches =
        block->is_branch && (block->indirect || destination == start + (uint64_t)block->target);
    if (count > block->instructions || !(falls_through || branches))
        return false;
    follower_add_block(&etm4->follower, block, branches);
    return true;
}

static void follow_q(struct etm4_interpreter *etm4, const struct etm4_packet *packet)
{
    uint64_t destination = etm4_code_address(etm4, packet->address).address;
    if (!packet->has_count || !follower_know_address(&etm4->follower) ||
        !follow_straight_q(etm4, packet->count, destination)) {
        flow_writer_add_gap(etm4->follower.writer, GAP_ELIDED, 0);
        follower_lose_track(&etm4->follower);
    }
    follower_settle(&etm4->follower);
    if (packet->has_core_state)
        follow_core_state(etm4, &packet->core_state);
    etm4_interpreter_take_address(etm4, packet->address);
}

static void pause_trace(struct etm4_interpreter *etm4, enum gap_reason reason)
{
    flow_writer_add_gap(etm4->follower.writer, reason, 0);
    follower_forget_address(&etm4->follower);
}

void etm4_interpreter_take_packet(struct etm4_interpreter *etm4, const struct etm4_packet *packet)
{
    follower_settle(&etm4->follower);
    if (etm4->reader->state != ETM4_IN_SYNC)
        return;
    if (packet->has_core_state && packet->type != ETM4_Q)
        follow_core_state(etm4, &packet->core_state);
    switch (packet->type) {
    case ETM4_ATOMS:
        for (uint32_t atoms = packet->atoms; atoms > 1; atoms >>= 1)
            follower_take_decision(&etm4->follower, atoms & 1);
        break;
    case ETM4_TARGET:
        if (packet->has_address)
            etm4_interpreter_take_address(etm4, packet->address);
        break;
    case ETM4_SOURCE_ADDRESS:
        follower_take_branch_at(&etm4->follower, etm4_code_address(etm4, packet->address));
        break;
    case ETM4_EXCEPTION:
        follow_exception(etm4, packet);
        break;
    case ETM4_EXCEPTION_RETURN:
        cortex_m_add_exception_return(&etm4->nesting, etm4->follower.writer);
        break;
    case ETM4_Q:
        follow_q(etm4, packet);
        break;
    case ETM4_TIMESTAMP:
        flow_writer_add_timestamp(etm4->follower.writer, packet->timestamp);
        break;
    case ETM4_TRACE_INFO:
        follower_take_sync_point(&etm4->follower);
        break;
    case ETM4_TRACE_ON:
        pause_trace(etm4, GAP_FILTER);
        follower_empty_returns(&etm4->follower);
        break;
    case ETM4_DISCARD:
        pause_trace(etm4, GAP_STOPPED);
        break;
    case ETM4_TRANSACTION_FAIL: /* execution starts again from where the transaction did */
        pause_trace(etm4, GAP_ELIDED);
        break;
    default:
        break;
    }
    if (etm4->tries_sites && etm4_packet_ends_plan(packet))
        etm4->plan = (struct site_plan){0};
}
