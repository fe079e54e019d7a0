#include "daemon/decode/etm4/walker.h"

#include "daemon/decode/arm/blocks.h"
#include "daemon/decode/arm/exception.h"
#include "daemon/decode/arm/path.h"

/* No real code goes this far without a branch: the image has data or padding here. */
enum {
    MAX_PLAIN_BLOCKS = 256
};

void walker_reset(struct walker *walker, const struct unit *unit, struct etm4_reader *reader)
{
    *walker = (struct walker){
        .unit = unit,
        .writer = reader->writer,
        .reader = reader,
        .runs = walker->runs,
        .heeds_sites = walker->heeds_sites,
    };
}

static void forget_address(struct walker *walker)
{
    walker->where = WHERE_UNKNOWN;
    walker->unlinked = NULL;
    walker->call_is_pending = false;
}

static void reject_image(struct walker *walker, uint64_t address)
{
    etm4_reader_lose_sync(walker->reader, GAP_WRONG_IMAGE, address);
    walker_reset(walker, walker->unit, walker->reader);
}

/* The unit went on pushing and popping where we could not follow. */
static void lose_track(struct walker *walker)
{
    forget_address(walker);
    walker->returns.depth = 0;
    walker->returns_are_partial = true;
}

static void go_to(struct walker *walker, struct code_address address)
{
    if (walker->nesting.is_returning)
        m_land(&walker->nesting, walker->writer, address.address);
    if (walker->call_is_pending)
        walker_push_return(walker, walker->pending_return);
    forget_address(walker);
    walker->where = WHERE_KNOWN;
    walker->next = address;
}

void walker_settle(struct walker *walker)
{
    if (walker->where != WHERE_AFTER_BLOCK)
        return;
    flow_word word = walker->writer->out[-1];
    const struct block *block = flow_block(word);
    uint64_t start = block->offset + walker->writer->range.bias;
    struct code_address after = {start + block->size, block->mode};
    if (!(word & FLOW_TAKEN)) {
        if (!arm_may_fall_through(block)) {
            reject_image(walker, after.address - block->last_size);
            return;
        }
        go_to(walker, after);
    } else if (block->indirect) {
        walker->where = WHERE_AFTER_BRANCH;
        walker->call_is_pending = block->kind == BLOCK_CALL;
        walker->pending_return = after;
        return;
    } else {
        go_to(walker,
              (struct code_address){start + (uint64_t)(int64_t)block->target, block->target_mode});
    }
    /* A plain block is shared by units that do and do not report waits, so it has no links. */
    walker->unlinked = block->kind == BLOCK_PLAIN ? NULL : walker_link(word);
    walker->unlinked_image = walker->writer->range.image;
    walker->unlinked_bias = walker->writer->range.bias;
}

/* Something was executed: returns whether we know where. If not, a gap says so. */
static bool know_address(struct walker *walker)
{
    walker_settle(walker);
    const struct etm4_config *config = &walker->reader->config;
    struct code_address popped;
    if (walker->where == WHERE_AFTER_BRANCH && return_stack_pop(&walker->returns, &popped))
        go_to(walker, popped);
    /* The handler was not traced, and the only address given is where it returns to. */
    if (walker->where == WHERE_AFTER_EXCEPTION) {
        flow_writer_add_gap(walker->writer, GAP_ELIDED, 0);
        go_to(walker, walker->next);
    }
    if (walker->where == WHERE_KNOWN && walker->has_context)
        return true;
    if (walker->writer->flowing) {
        bool excused = config->uses_q || (config->return_stack && walker->returns_are_partial);
        flow_writer_add_gap(walker->writer, excused ? GAP_ELIDED : GAP_DAMAGED, 0);
    }
    lose_track(walker);
    return false;
}

void walker_skip_stretch(struct walker *walker, enum gap_reason reason)
{
    uint64_t address =
        walker->where == WHERE_AFTER_BRANCH ? walker->pending_return.address : walker->next.address;
    walker->writer->departs_from_image = true;
    if (reason == GAP_UNKNOWN_PATCH)
        flow_writer_add_unknown_patch(walker->writer, address, walker->plan.is_local);
    else
        flow_writer_add_gap(walker->writer, reason, address);
    walker->plan.has_skipped = true;
    walker->returns_before_skip = walker->returns;
    lose_track(walker);
}

static const struct block *find_planned_block(struct walker *walker,
                                              const struct mapped_range *range)
{
    bool waits_are_traced = walker->reader->config.waits_are_traced;
    const struct patch_site *site = NULL;
    const struct block *block =
        arm_block_before_site(range, walker->next.address, waits_are_traced, &site);
    struct site_plan *plan = &walker->plan;
    walker->unlinked = NULL; /* links are shared with flow that takes the image as it is */
    if (site && plan->count > 0 && plan->steps[plan->count - 1].site == site) {
        unsigned form = plan->steps[--plan->count].form;
        walker->writer->departs_from_image |=
            range->image->sites.is_unpatched || (int)form != site->expected;
        block = arm_site_block(range, site, form, waits_are_traced);
    }
    if (!block && site)
        walker_skip_stretch(walker, GAP_UNKNOWN_PATCH);
    else if (!block)
        flow_writer_add_missing(walker->writer, walker->next.address);
    return block;
}

static const struct block *find_block(struct walker *walker)
{
    const struct mapped_range *range = flow_writer_locate(walker->writer, walker->next.address);
    const struct block *block = NULL;
    if (range && walker_needs_plan(walker)) {
        block = find_planned_block(walker, range);
    } else if (range) {
        block = arm_natural_block(range, walker->next.address, walker->next.mode,
                                  walker->reader->config.waits_are_traced);
        if (!block)
            flow_writer_add_missing(walker->writer, walker->next.address);
    }
    if (!block)
        lose_track(walker);
    return block;
}

static void add_block(struct walker *walker, const struct block *block, bool taken)
{
    flow_writer_add(walker->writer, block, taken);
    walker->where = WHERE_AFTER_BLOCK;
    walker->unlinked = NULL;
    if (taken)
        walker_note_direct_call(walker, block);
}

/* Adds any plain blocks on the way, and returns the next one that trace reports on, or NULL. */
static const struct block *reach_waypoint(struct walker *walker)
{
    for (unsigned passed = 0; know_address(walker); passed++) {
        if (flow_writer_is_running_away(walker->writer)) {
            reject_image(walker, walker->next.address);
            break;
        }
        const struct block *block = find_block(walker);
        if (block && block->kind != BLOCK_PLAIN) {
            const struct mapped_range *range = &walker->writer->range;
            if (walker->unlinked && range->image == walker->unlinked_image &&
                range->bias == walker->unlinked_bias && !*walker->unlinked)
                atomic_store_explicit(walker->unlinked, block, memory_order_release);
            return block;
        }
        if (block && (block->is_undefined || passed == MAX_PLAIN_BLOCKS))
            reject_image(walker, walker->next.address);
        else if (block)
            add_block(walker, block, false);
    }
    return NULL;
}

void walker_follow_atom(struct walker *walker, bool taken)
{
    const struct block *block = reach_waypoint(walker);
    if (block)
        add_block(walker, block, taken);
}

void walker_follow_planned_atom(struct walker *walker, bool taken)
{
    struct site_plan *plan = &walker->plan;
    walker_follow_atom(walker, taken);
    if (plan->atoms_to_meeting == 0 || --plan->atoms_to_meeting > 0)
        return;
    if (plan->has_skipped)
        go_to(walker, (struct code_address){plan->meeting, ARM_A64});
    if (plan->has_skipped && plan->is_local)
        walker->returns = walker->returns_before_skip;
    *plan = (struct site_plan){0};
}

static bool leads_to(struct walker *walker, uint64_t end)
{
    if (walker_needs_plan(walker)) /* a branch in the image may have been patched away */
        return end - walker->next.address <= ARM_MAX_STRAIGHT_BYTES;
    return arm_runs_straight_to(walker->writer, walker->next.address, &end, walker->next.mode,
                                walker->reader->config.waits_are_traced);
}

/* Adds the instructions before `end`. Trace must have had nothing to say of any of them. */
static void walk_to(struct walker *walker, uint64_t end)
{
    for (unsigned passed = 0; know_address(walker) && walker->next.address != end; passed++) {
        uint64_t address = walker->next.address;
        const struct block *block = find_block(walker);
        if (!block)
            return;
        if (end - address < block->size)
            block = arm_exact_block(&walker->writer->range, address, end, walker->next.mode,
                                    ARM_ENDS_PLAIN);
        else if (passed == 0 && !leads_to(walker, end))
            block = NULL;
        if (!block || block->kind != BLOCK_PLAIN || passed == MAX_PLAIN_BLOCKS ||
            flow_writer_is_running_away(walker->writer)) {
            flow_writer_add_gap(walker->writer, GAP_WRONG_IMAGE, address);
            lose_track(walker);
            return;
        }
        add_block(walker, block, false);
    }
}

static void follow_context(struct walker *walker, const struct etm4_context *context)
{
    /* A context may come after the address that it applies to. */
    bool changes_state = !walker->has_context || walker->aarch64 != context->aarch64;
    if (walker->where == WHERE_AFTER_EXCEPTION)
        forget_address(walker);
    walker->has_context = true;
    walker->aarch64 = context->aarch64;
    if (changes_state && walker->where == WHERE_KNOWN)
        walker->next.mode =
            walker_code_address(walker, (struct etm4_address){0, walker->thumb}).mode;
    walker->unlinked = NULL;
    context_ids_update(&walker->ids, &context->ids);
    flow_writer_set_context(walker->writer, unit_tid(walker->unit, &walker->ids),
                            context->exception_level);
}

void walker_follow_address(struct walker *walker, struct etm4_address address)
{
    if (m_is_marker(walker->unit, address.value))
        return;
    struct code_address next = walker_code_address(walker, address);
    if (!walker->has_context)
        next.address = address.value;
    go_to(walker, next);
    walker->thumb = address.thumb;
    if (walker->returns_are_paused)
        return_stack_flush(&walker->returns, false);
    walker->returns_are_paused = false;
}

/* Returns where it resumes: an M-profile core starts again an instruction that it was inside. */
static uint64_t walk_to_exception(struct walker *walker, uint64_t end)
{
    if (walker->unit->profile == PROFILE_M && know_address(walker))
        arm_runs_straight_to(walker->writer, walker->next.address, &end, walker->next.mode,
                             walker->reader->config.waits_are_traced);
    walk_to(walker, end);
    return end;
}

static void follow_exception(struct walker *walker, const struct etm4_packet *packet)
{
    const struct unit *unit = walker->unit;
    if (!packet->has_address || arm_exception_is_reset(unit, packet->exception)) {
        arm_add_unplaced_exception(walker->writer);
        forget_address(walker);
        return;
    }
    if (m_is_marker(unit, packet->address.value)) {
        m_add_chained_exception(&walker->nesting, walker->writer, unit, packet->exception);
        forget_address(walker);
        return;
    }
    struct code_address resume = walker_code_address(walker, packet->address);
    if (packet->at_target)
        walker_follow_address(walker, packet->address);
    else if (walker->where != WHERE_UNKNOWN && walker->where != WHERE_AFTER_EXCEPTION)
        resume.address = walk_to_exception(walker, resume.address);
    if (arm_exception_has_no_handler(unit, packet->exception))
        return;
    if (walker->has_context)
        arm_add_exception(walker->writer, unit, packet->exception, resume.address, resume.mode);
    if (unit->profile == PROFILE_M)
        m_note_exception(&walker->nesting, walker->writer, resume.address);
    forget_address(walker);
    walker->where = WHERE_AFTER_EXCEPTION;
    walker->next = resume;
}

/* The branch at this address was taken, and none before it was. */
static void follow_source_address(struct walker *walker, struct etm4_address address)
{
    struct code_address source = walker_code_address(walker, address);
    if (!know_address(walker))
        go_to(walker, source);
    for (const struct block *block = NULL; (block = reach_waypoint(walker));) {
        uint64_t last = walker->next.address + block->size - block->last_size;
        if (last > source.address) {
            reject_image(walker, walker->next.address);
            return;
        }
        add_block(walker, block, last == source.address);
        if (last == source.address)
            return;
    }
}

/* Only a count and a destination are given. That is enough if the way there is straight. */
static bool follow_straight_q(struct walker *walker, uint32_t count, uint64_t destination)
{
    const struct block *block = find_block(walker);
    if (!block)
        return true;
    uint64_t start = walker->next.address;
    if (count < block->instructions) {
        if (start + block_instruction_start(block, count) != destination)
            return false;
        walk_to(walker, destination);
        return true;
    }
    bool falls_through = destination == start + block->size && arm_may_fall_through(block);
    bool branches = block->is_branch &&
                    (block->indirect || destination == start + (uint64_t)(int64_t)block->target);
    if (count > block->instructions || !(falls_through || branches))
        return false;
    add_block(walker, block, branches);
    return true;
}

static void follow_q(struct walker *walker, const struct etm4_packet *packet)
{
    uint64_t destination = walker_code_address(walker, packet->address).address;
    if (!packet->has_count || !know_address(walker) ||
        !follow_straight_q(walker, packet->count, destination)) {
        flow_writer_add_gap(walker->writer, GAP_ELIDED, 0);
        lose_track(walker);
    }
    walker_settle(walker);
    if (packet->has_context)
        follow_context(walker, &packet->context);
    walker_follow_address(walker, packet->address);
}

static void pause_trace(struct walker *walker, enum gap_reason reason)
{
    flow_writer_add_gap(walker->writer, reason, 0);
    forget_address(walker);
}

void walker_follow(struct walker *walker, const struct etm4_packet *packet)
{
    walker_settle(walker);
    if (walker->reader->state != ETM4_IN_SYNC)
        return;
    if (packet->has_context && packet->type != ETM4_Q)
        follow_context(walker, &packet->context);
    switch (packet->type) {
    case ETM4_ATOMS:
        for (uint32_t atoms = packet->atoms; atoms > 1; atoms >>= 1)
            walker_follow_atom(walker, atoms & 1);
        break;
    case ETM4_TARGET:
        if (packet->has_address)
            walker_follow_address(walker, packet->address);
        break;
    case ETM4_SOURCE_ADDRESS:
        follow_source_address(walker, packet->address);
        break;
    case ETM4_EXCEPTION:
        follow_exception(walker, packet);
        break;
    case ETM4_EXCEPTION_RETURN:
        m_add_exception_return(&walker->nesting, walker->writer);
        break;
    case ETM4_Q:
        follow_q(walker, packet);
        break;
    case ETM4_TIMESTAMP:
        flow_writer_add_timestamp(walker->writer, packet->timestamp);
        break;
    case ETM4_TRACE_INFO:
        return_stack_flush(&walker->returns, walker->where == WHERE_AFTER_BRANCH);
        walker->returns_are_partial = walker->call_is_pending = false;
        walker->returns_are_paused = true;
        break;
    case ETM4_TRACE_ON:
        pause_trace(walker, GAP_FILTER);
        walker->returns = (struct return_stack){0};
        walker->returns_are_partial = false;
        break;
    case ETM4_DISCARD:
        pause_trace(walker, GAP_STOPPED);
        break;
    case ETM4_TRANSACTION_FAIL: /* execution starts again from where the transaction did */
        pause_trace(walker, GAP_ELIDED);
        break;
    default:
        break;
    }
    if (walker->heeds_sites && walker_ends_stretch(packet))
        walker->plan = (struct site_plan){0};
}
