#include "daemon/decode/etm4/follower.h"

#include "daemon/decode/arm/exception.h"
#include "daemon/decode/arm/path.h"
#include "daemon/decode/engine/block_scanner.h"
#include "daemon/decode/etm4/site_blocks.h"

/* No real code goes this far without a branch: the image has data or padding here. */
enum {
    MAX_PLAIN_BLOCKS = 256
};

void follower_reset(struct follower *follower, const struct unit *unit, struct etm4_reader *reader)
{
    *follower = (struct follower){
        .unit = unit,
        .writer = reader->writer,
        .reader = reader,
        .runs = follower->runs,
        .tries_sites = follower->tries_sites,
    };
}

static void forget_address(struct follower *follower)
{
    follower->where = WHERE_UNKNOWN;
    follower->unlinked = NULL;
    follower->call_is_pending = false;
}

static void reject_image(struct follower *follower, uint64_t address)
{
    etm4_reader_lose_sync(follower->reader, GAP_WRONG_IMAGE, address);
    follower_reset(follower, follower->unit, follower->reader);
}

/* The unit went on pushing and popping where we could not follow. */
static void lose_track(struct follower *follower)
{
    forget_address(follower);
    follower->returns.depth = 0;
    follower->returns_are_partial = true;
}

static void go_to(struct follower *follower, struct code_address address)
{
    if (follower->nesting.is_returning)
        cortex_m_arrive(&follower->nesting, follower->writer, address.address);
    if (follower->call_is_pending)
        follower_push_return(follower, follower->pending_return);
    forget_address(follower);
    follower->where = WHERE_KNOWN;
    follower->next = address;
}

void follower_settle(struct follower *follower)
{
    if (follower->where != WHERE_AFTER_BLOCK)
        return;
    flow_word word = follower->writer->out[-1];
    const struct block *block = flow_block(word);
    uint64_t start = block->offset + follower->writer->range.bias;
    struct code_address after = {start + block->size, block->mode};
    if (!(word & FLOW_TAKEN)) {
        if (!block->may_fall_through) {
            reject_image(follower, after.address - block->last_size);
            return;
        }
        go_to(follower, after);
    } else if (block->indirect) {
        follower->where = WHERE_AFTER_BRANCH;
        follower->call_is_pending = block->kind == BLOCK_CALL;
        follower->pending_return = after;
        return;
    } else {
        go_to(follower,
              (struct code_address){start + (uint64_t)(int64_t)block->target, block->target_mode});
    }
    /* A plain block is shared by units that do and do not report waits, so it has no links. */
    follower->unlinked = block->kind == BLOCK_PLAIN ? NULL : follower_link(word);
    follower->unlinked_image = follower->writer->range.image;
    follower->unlinked_bias = follower->writer->range.bias;
}

/* Something was executed: returns whether we know where. If not, a gap says so. */
static bool know_address(struct follower *follower)
{
    follower_settle(follower);
    const struct etm4_config *config = &follower->reader->config;
    struct code_address popped;
    if (follower->where == WHERE_AFTER_BRANCH && return_stack_pop(&follower->returns, &popped))
        go_to(follower, popped);
    /* The handler was not traced, and the only address given is where it returns to. */
    if (follower->where == WHERE_AFTER_EXCEPTION) {
        flow_writer_add_gap(follower->writer, GAP_ELIDED, 0);
        go_to(follower, follower->next);
    }
    if (follower->where == WHERE_KNOWN && follower->has_core_state)
        return true;
    if (follower->writer->flowing) {
        bool excused = config->uses_q || (config->return_stack && follower->returns_are_partial);
        flow_writer_add_gap(follower->writer, excused ? GAP_ELIDED : GAP_DAMAGED, 0);
    }
    lose_track(follower);
    return false;
}

void follower_skip_unplanned(struct follower *follower, enum gap_reason reason)
{
    uint64_t address = follower->where == WHERE_AFTER_BRANCH ? follower->pending_return.address
                                                             : follower->next.address;
    follower->writer->departs_from_image = true;
    if (reason == GAP_UNKNOWN_PATCH)
        flow_writer_add_unknown_patch(follower->writer, address, follower->plan.is_local);
    else
        flow_writer_add_gap(follower->writer, reason, address);
    follower->plan.has_skipped = true;
    follower->returns_before_skip = follower->returns;
    lose_track(follower);
}

static const struct block *find_planned_block(struct follower *follower,
                                              const struct mapped_range *range)
{
    bool waits_are_traced = follower->reader->config.waits_are_traced;
    const struct patch_site *site = NULL;
    const struct block *block =
        site_blocks_before(range, follower->next.address, waits_are_traced, &site);
    struct site_plan *plan = &follower->plan;
    follower->unlinked = NULL; /* links are shared with flow that takes the image as it is */
    if (site && plan->count > 0 && plan->steps[plan->count - 1].site == site) {
        unsigned form = plan->steps[--plan->count].form;
        follower->writer->departs_from_image |=
            range->image->sites.is_unpatched || (int)form != site->expected;
        block = site_blocks_of_form(range, site, form, waits_are_traced);
    }
    if (!block && site)
        follower_skip_unplanned(follower, GAP_UNKNOWN_PATCH);
    else if (!block)
        flow_writer_add_missing(follower->writer, follower->next.address);
    return block;
}

static const struct block *find_block(struct follower *follower)
{
    const struct mapped_range *range = flow_writer_locate(follower->writer, follower->next.address);
    const struct block *block = NULL;
    if (range && follower_needs_plan(follower)) {
        block = find_planned_block(follower, range);
    } else if (range) {
        block = block_scanner_natural(range, follower->next.address, follower->next.mode,
                                      follower->reader->config.waits_are_traced);
        if (!block)
            flow_writer_add_missing(follower->writer, follower->next.address);
    }
    if (!block)
        lose_track(follower);
    return block;
}

static void add_block(struct follower *follower, const struct block *block, bool taken)
{
    flow_writer_add(follower->writer, block, taken);
    follower->where = WHERE_AFTER_BLOCK;
    follower->unlinked = NULL;
    if (taken)
        follower_note_direct_call(follower, block);
}

/* Adds any plain blocks on the way, and returns the next one that trace reports on, or NULL. */
static const struct block *reach_waypoint(struct follower *follower)
{
    for (unsigned passed = 0; know_address(follower); passed++) {
        if (flow_writer_is_running_away(follower->writer)) {
            reject_image(follower, follower->next.address);
            break;
        }
        const struct block *block = find_block(follower);
        if (block && block->kind != BLOCK_PLAIN) {
            const struct mapped_range *range = &follower->writer->range;
            if (follower->unlinked && range->image == follower->unlinked_image &&
                range->bias == follower->unlinked_bias && !*follower->unlinked)
                atomic_store_explicit(follower->unlinked, block, memory_order_release);
            return block;
        }
        if (block && (block->is_undefined || passed == MAX_PLAIN_BLOCKS))
            reject_image(follower, follower->next.address);
        else if (block)
            add_block(follower, block, false);
    }
    return NULL;
}

void follower_follow_atom(struct follower *follower, bool taken)
{
    const struct block *block = reach_waypoint(follower);
    if (block)
        add_block(follower, block, taken);
}

void follower_follow_planned_atom(struct follower *follower, bool taken)
{
    struct site_plan *plan = &follower->plan;
    follower_follow_atom(follower, taken);
    if (plan->atoms_to_meeting == 0 || --plan->atoms_to_meeting > 0)
        return;
    if (plan->has_skipped)
        go_to(follower, (struct code_address){plan->meeting, ARM_A64});
    if (plan->has_skipped && plan->is_local)
        follower->returns = follower->returns_before_skip;
    *plan = (struct site_plan){0};
}

static bool leads_to(struct follower *follower, uint64_t end)
{
    if (follower_needs_plan(follower)) /* a branch in the image may have been patched away */
        return end - follower->next.address <= ARM_MAX_STRAIGHT_BYTES;
    return arm_runs_straight_to(follower->writer, follower->next.address, &end, follower->next.mode,
                                follower->reader->config.waits_are_traced);
}

/* Adds the instructions before `end`. Trace must have had nothing to say of any of them. */
static void walk_to(struct follower *follower, uint64_t end)
{
    for (unsigned passed = 0; know_address(follower) && follower->next.address != end; passed++) {
        uint64_t address = follower->next.address;
        const struct block *block = find_block(follower);
        if (!block)
            return;
        if (end - address < block->size)
            block = block_scanner_exact(&follower->writer->range, address, end, follower->next.mode,
                                        BLOCK_ENDS_PLAIN);
        else if (passed == 0 && !leads_to(follower, end))
            block = NULL;
        if (!block || block->kind != BLOCK_PLAIN || passed == MAX_PLAIN_BLOCKS ||
            flow_writer_is_running_away(follower->writer)) {
            flow_writer_add_gap(follower->writer, GAP_WRONG_IMAGE, address);
            lose_track(follower);
            return;
        }
        add_block(follower, block, false);
    }
}

static void follow_core_state(struct follower *follower, const struct etm4_core_state *core_state)
{
    /* A context may come after the address that it applies to. */
    bool changes_state = !follower->has_core_state || follower->aarch64 != core_state->aarch64;
    if (follower->where == WHERE_AFTER_EXCEPTION)
        forget_address(follower);
    follower->has_core_state = true;
    follower->aarch64 = core_state->aarch64;
    if (changes_state && follower->where == WHERE_KNOWN)
        follower->next.mode =
            follower_code_address(follower, (struct etm4_address){0, follower->thumb}).mode;
    follower->unlinked = NULL;
    thread_ids_update(&follower->ids, &core_state->ids);
    flow_writer_set_thread(follower->writer, unit_tid(follower->unit, &follower->ids),
                           core_state->exception_level);
}

void follower_follow_address(struct follower *follower, struct etm4_address address)
{
    if (cortex_m_is_marker(follower->unit, address.value))
        return;
    struct code_address next = follower_code_address(follower, address);
    if (!follower->has_core_state)
        next.address = address.value;
    go_to(follower, next);
    follower->thumb = address.thumb;
    if (follower->returns_are_paused)
        return_stack_flush(&follower->returns, false);
    follower->returns_are_paused = false;
}

/* Returns where it resumes: an M-profile core starts again an instruction that it was inside. */
static uint64_t walk_to_exception(struct follower *follower, uint64_t end)
{
    if (follower->unit->profile == PROFILE_M && know_address(follower))
        arm_runs_straight_to(follower->writer, follower->next.address, &end, follower->next.mode,
                             follower->reader->config.waits_are_traced);
    walk_to(follower, end);
    return end;
}

static void follow_exception(struct follower *follower, const struct etm4_packet *packet)
{
    const struct unit *unit = follower->unit;
    if (!packet->has_address || arm_exception_is_reset(unit, packet->exception)) {
        arm_add_unplaced_exception(follower->writer);
        forget_address(follower);
        return;
    }
    if (cortex_m_is_marker(unit, packet->address.value)) {
        cortex_m_add_chained_exception(&follower->nesting, follower->writer, unit,
                                       packet->exception);
        forget_address(follower);
        return;
    }
    struct code_address resume = follower_code_address(follower, packet->address);
    if (packet->at_target)
        follower_follow_address(follower, packet->address);
    else if (follower->where != WHERE_UNKNOWN && follower->where != WHERE_AFTER_EXCEPTION)
        resume.address = walk_to_exception(follower, resume.address);
    if (arm_exception_has_no_handler(unit, packet->exception))
        return;
    if (follower->has_core_state)
        arm_add_exception(follower->writer, unit, packet->exception, resume.address, resume.mode);
    if (unit->profile == PROFILE_M)
        cortex_m_note_exception(&follower->nesting, follower->writer, resume.address);
    forget_address(follower);
    follower->where = WHERE_AFTER_EXCEPTION;
    follower->next = resume;
}

/* The branch at this address was taken, and none before it was. */
static void follow_source_address(struct follower *follower, struct etm4_address address)
{
    struct code_address source = follower_code_address(follower, address);
    if (!know_address(follower))
        go_to(follower, source);
    for (const struct block *block = NULL; (block = reach_waypoint(follower));) {
        uint64_t last = follower->next.address + block->size - block->last_size;
        if (last > source.address) {
            reject_image(follower, follower->next.address);
            return;
        }
        add_block(follower, block, last == source.address);
        if (last == source.address)
            return;
    }
}

/* Only a count and a destination are given. That is enough if the way there is straight. */
static bool follow_straight_q(struct follower *follower, uint32_t count, uint64_t destination)
{
    const struct block *block = find_block(follower);
    if (!block)
        return true;
    uint64_t start = follower->next.address;
    if (count < block->instructions) {
        if (start + block_instruction_start(block, count) != destination)
            return false;
        walk_to(follower, destination);
        return true;
    }
    bool falls_through = destination == start + block->size && block->may_fall_through;
    bool branches = block->is_branch &&
                    (block->indirect || destination == start + (uint64_t)(int64_t)block->target);
    if (count > block->instructions || !(falls_through || branches))
        return false;
    add_block(follower, block, branches);
    return true;
}

static void follow_q(struct follower *follower, const struct etm4_packet *packet)
{
    uint64_t destination = follower_code_address(follower, packet->address).address;
    if (!packet->has_count || !know_address(follower) ||
        !follow_straight_q(follower, packet->count, destination)) {
        flow_writer_add_gap(follower->writer, GAP_ELIDED, 0);
        lose_track(follower);
    }
    follower_settle(follower);
    if (packet->has_core_state)
        follow_core_state(follower, &packet->core_state);
    follower_follow_address(follower, packet->address);
}

static void pause_trace(struct follower *follower, enum gap_reason reason)
{
    flow_writer_add_gap(follower->writer, reason, 0);
    forget_address(follower);
}

void follower_follow(struct follower *follower, const struct etm4_packet *packet)
{
    follower_settle(follower);
    if (follower->reader->state != ETM4_IN_SYNC)
        return;
    if (packet->has_core_state && packet->type != ETM4_Q)
        follow_core_state(follower, &packet->core_state);
    switch (packet->type) {
    case ETM4_ATOMS:
        for (uint32_t atoms = packet->atoms; atoms > 1; atoms >>= 1)
            follower_follow_atom(follower, atoms & 1);
        break;
    case ETM4_TARGET:
        if (packet->has_address)
            follower_follow_address(follower, packet->address);
        break;
    case ETM4_SOURCE_ADDRESS:
        follow_source_address(follower, packet->address);
        break;
    case ETM4_EXCEPTION:
        follow_exception(follower, packet);
        break;
    case ETM4_EXCEPTION_RETURN:
        cortex_m_add_exception_return(&follower->nesting, follower->writer);
        break;
    case ETM4_Q:
        follow_q(follower, packet);
        break;
    case ETM4_TIMESTAMP:
        flow_writer_add_timestamp(follower->writer, packet->timestamp);
        break;
    case ETM4_TRACE_INFO:
        return_stack_flush(&follower->returns, follower->where == WHERE_AFTER_BRANCH);
        follower->returns_are_partial = follower->call_is_pending = false;
        follower->returns_are_paused = true;
        break;
    case ETM4_TRACE_ON:
        pause_trace(follower, GAP_FILTER);
        follower->returns = (struct return_stack){0};
        follower->returns_are_partial = false;
        break;
    case ETM4_DISCARD:
        pause_trace(follower, GAP_STOPPED);
        break;
    case ETM4_TRANSACTION_FAIL: /* execution starts again from where the transaction did */
        pause_trace(follower, GAP_ELIDED);
        break;
    default:
        break;
    }
    if (follower->tries_sites && follower_ends_plan(packet))
        follower->plan = (struct site_plan){0};
}
