#include "daemon/decode/coresight/opencsd/elements.h"

#include "daemon/arch/arm/levels.h"
#include "daemon/decode/coresight/etm/exception.h"
#include "daemon/decode/engine/block_scanner.h"
#include "daemon/decode/engine/straight_code.h"

struct walk {
    ocsd_trc_index_t index;
    struct etm4_address goal;
    bool library_has_strayed;
};

void elements_reset(struct elements *elements, const struct etm_unit *unit,
                    struct flow_writer *writer)
{
    g_queue_clear_full(&elements->walks, g_free);
    *elements = (struct elements){.unit = unit,
                                  .writer = writer,
                                  .mode = elements->mode,
                                  .ranges_left = elements->ranges_left};
}

void elements_fail(struct elements *elements, enum gap_reason reason)
{
    if (!elements->have_failed)
        elements->failure = reason;
    elements->have_failed = true;
}

void elements_expect_walk(struct elements *elements, ocsd_trc_index_t index,
                          struct etm4_address goal)
{
    struct walk *walk = g_new(struct walk, 1);
    *walk = (struct walk){.index = index, .goal = goal};
    g_queue_push_tail(&elements->walks, walk);
}

/*
 * The walk expected for this packet, or NULL. Drops earlier ones, which were cancelled or reported.
 */
static struct walk *find_walk(struct elements *elements, ocsd_trc_index_t index)
{
    struct walk *oldest = NULL;
    while ((oldest = g_queue_peek_head(&elements->walks)) && (int32_t)(oldest->index - index) < 0)
        g_free(g_queue_pop_head(&elements->walks));
    return oldest && oldest->index == index ? oldest : NULL;
}

static bool traces_waits(const struct elements *elements)
{
    return etm4_config_of(elements->unit).waits_are_traced;
}

static enum block_ending ending_of(ocsd_instr_type type)
{
    if (type == OCSD_INSTR_BR || type == OCSD_INSTR_BR_INDIRECT)
        return BLOCK_ENDS_IN_BRANCH;
    return type == OCSD_INSTR_OTHER ? BLOCK_ENDS_PLAIN : BLOCK_ENDS_IN_BARRIER;
}

/* Returns false if some of the code is missing. */
static bool add_blocks(struct elements *elements, uint64_t address, uint64_t end,
                       enum block_ending ending, bool taken)
{
    struct flow_writer *writer = elements->writer;
    while (address < end) {
        const struct mapped_range *mapped = flow_writer_locate(writer, address);
        if (!mapped)
            return false;
        const struct block *block =
            block_scanner_exact(mapped, address, end, elements->mode, ending);
        if (!block) {
            flow_writer_add_missing(writer, address);
            return false;
        }
        flow_writer_add(writer, block, taken);
        address += block->size;
    }
    return true;
}

/* The block with which the range starts, if that ends in a branch; else NULL. */
static const struct block *find_first_branch(struct elements *elements,
                                             const ocsd_generic_trace_elem *range)
{
    const struct mapped_range *mapped = flow_writer_resolve(elements->writer, range->st_addr);
    const struct block *block =
        mapped->image ? block_scanner_natural(mapped, range->st_addr, elements->mode, false) : NULL;
    return block && block->is_branch && block->size <= range->en_addr - range->st_addr ? block
                                                                                       : NULL;
}

/*
 * The library checks nothing against the code, and walks past branch instructions that it is too
 * old to know. For Cortex-A it is the reference, so its output is kept, but a gap marks the place.
 */
static void mark_disagreement(struct elements *elements, const ocsd_generic_trace_elem *range)
{
    struct flow_writer *writer = elements->writer;
    const struct block *block = find_first_branch(elements, range);
    if (!block)
        return;
    uint64_t branch = range->st_addr + block->size - block->last_size;
    if (range->st_addr + block->size < range->en_addr)
        flow_writer_add_gap(
            writer, range->last_i_type == OCSD_INSTR_OTHER ? GAP_WRONG_IMAGE : GAP_UNSUPPORTED,
            branch);
    else if (!range->last_instr_exec && !block->may_fall_through)
        flow_writer_add_gap(writer, GAP_WRONG_IMAGE, branch);
}

/* Whether the library has stopped at the first instruction that trace reports, and at no other. */
static bool agrees_with_code(struct elements *elements, const ocsd_generic_trace_elem *range)
{
    uint64_t last = range->en_addr - range->last_instr_sz;
    bool waits = traces_waits(elements);
    if (!straight_code_leads_to(elements->writer, range->st_addr, &last, elements->mode, waits))
        return false;
    uint64_t end = range->en_addr;
    return straight_code_leads_to(elements->writer, last, &end, elements->mode, waits) ==
           (range->last_i_type == OCSD_INSTR_OTHER);
}

static void add_range(struct elements *elements, const ocsd_generic_trace_elem *range)
{
    bool speaks_etm4 = etm_unit_is_v4(elements->unit);
    bool is_reference = elements->unit->core_kind == CORE_KIND_A;
    if (range->en_addr - range->st_addr > STRAIGHT_CODE_MAX_BYTES)
        elements_fail(elements, GAP_WRONG_IMAGE);
    else if (speaks_etm4 && !is_reference && !agrees_with_code(elements, range))
        elements_fail(elements, GAP_UNSUPPORTED);
    else if (add_blocks(elements, range->st_addr, range->en_addr, ending_of(range->last_i_type),
                        range->last_instr_exec) &&
             speaks_etm4 && is_reference)
        mark_disagreement(elements, range);
}

static void add_range_before(struct elements *elements, const ocsd_generic_trace_elem *range,
                             struct walk *walk)
{
    uint64_t resume = walk->goal.value;
    uint64_t end = resume;
    bool is_straight = straight_code_leads_to(elements->writer, range->st_addr, &end,
                                              elements->mode, traces_waits(elements));
    if (!is_straight && elements->unit->core_kind == CORE_KIND_A &&
        find_first_branch(elements, range)) {
        add_range(elements, range); /* see mark_disagreement() */
        return;
    }
    if (!is_straight)
        end = range->st_addr;
    else if (elements->unit->core_kind == CORE_KIND_M) /* the core restarts the instruction */
        walk->goal.value = end;
    add_blocks(elements, range->st_addr, MIN(end, range->en_addr), BLOCK_ENDS_PLAIN, false);
    walk->library_has_strayed = end != resume;
    if (end != walk->goal.value)
        flow_writer_add_gap(elements->writer, GAP_WRONG_IMAGE, end);
}

/* A waypoint update gives the last instruction that ran. */
static void add_range_through(struct elements *elements, const ocsd_generic_trace_elem *range,
                              struct walk *walk)
{
    uint64_t last = walk->goal.value;
    walk->library_has_strayed =
        !straight_code_leads_to(elements->writer, range->st_addr, &last, elements->mode, false) ||
        last != walk->goal.value;
    if (walk->library_has_strayed)
        flow_writer_add_gap(elements->writer, GAP_WRONG_IMAGE, range->st_addr);
    else
        add_range(elements, range);
}

static void take_range(struct elements *elements, const ocsd_generic_trace_elem *range,
                       struct walk *walk)
{
    /*
     * For ETMv3 code that the library cannot read, such as Jazelle, it leaves the addresses unset.
     */
    if (range->last_instr_sz == 0) {
        flow_writer_add_gap(elements->writer, GAP_UNSUPPORTED, 0);
        return;
    }
    elements->mode = elements_mode_of(range->isa);
    if (elements->nesting.is_returning)
        cortex_m_arrive(&elements->nesting, elements->writer, range->st_addr);
    if (elements->ranges_left-- <= 0)
        elements_fail(elements, GAP_WRONG_IMAGE);
    else if (walk && elements->unit->version == ETM_VERSION_PTM)
        add_range_through(elements, range, walk);
    else if (walk)
        add_range_before(elements, range, walk);
    else
        add_range(elements, range);
}

static void add_exception(struct elements *elements, const ocsd_generic_trace_elem *exception,
                          const struct walk *expected)
{
    struct flow_writer *writer = elements->writer;
    const struct etm_unit *unit = elements->unit;
    uint64_t resume = exception->excep_ret_addr ? exception->en_addr : flow_writer_next_ip(writer);
    if (expected)
        resume = expected->goal.value;
    if (expected && elements->mode != ARM_A64) /* the library does not give the mode to resume in */
        elements->mode = expected->goal.thumb ? ARM_T32 : ARM_A32;
    else if (unit->version == ETM_VERSION_ETM3 && exception->excep_ret_addr)
        elements->mode = elements_mode_of(exception->isa);
    if (resume == 0 || etm_exception_is_reset(unit, exception->exception_number)) {
        etm_add_unplaced_exception(writer);
    } else if (cortex_m_is_marker(unit, resume)) {
        cortex_m_add_chained_exception(&elements->nesting, writer, unit,
                                       exception->exception_number);
    } else if (!etm_exception_has_no_handler(unit, exception->exception_number)) {
        cortex_m_arrive(&elements->nesting, writer, resume);
        etm_add_exception(writer, unit, exception->exception_number, resume, elements->mode);
        if (unit->core_kind == CORE_KIND_M)
            cortex_m_note_exception(&elements->nesting, writer, resume);
    }
}

static void set_core_state(struct elements *elements, const ocsd_generic_trace_elem *element)
{
    const ocsd_pe_context *state = &element->context;
    struct thread_ids ids = {
        .has_vmid = state->vmid_valid,
        .has_context_id = state->ctxt_id_valid,
        .vmid = state->vmid,
        .context_id = state->context_id,
    };
    if (etm_unit_is_v4(elements->unit)) {
        ids.has_vmid &= elements->ids_in_packets.has_vmid;
        ids.has_context_id &= elements->ids_in_packets.has_context_id;
    }
    thread_ids_update(&elements->ids, &ids);
    int level = ARM_NO_LEVEL;
    if (state->el_valid && etm_unit_is_v4(elements->unit))
        level = state->exception_level;
    elements->mode = elements_mode_of(element->isa);
    flow_writer_set_thread(elements->writer, etm_unit_tid(elements->unit, &elements->ids),
                           arm_privilege_at(level));
}

static void add_loss_of_sync(struct flow_writer *writer, unsync_info_t why)
{
    if (why == UNSYNC_OVERFLOW)
        flow_writer_add_gap(writer, GAP_OVERFLOW, 0);
    else if (why == UNSYNC_DISCARD)
        flow_writer_add_gap(writer, GAP_STOPPED, 0);
    else if (why == UNSYNC_BAD_PACKET || flow_writer_is_flowing(writer))
        flow_writer_add_gap(writer, GAP_DAMAGED, 0);
}

void elements_take(struct elements *elements, ocsd_trc_index_t index,
                   const ocsd_generic_trace_elem *element)
{
    struct flow_writer *writer = elements->writer;
    if (elements->have_failed)
        return;
    elements->synced = element->elem_type != OCSD_GEN_TRC_ELEM_NO_SYNC;
    switch (element->elem_type) {
    case OCSD_GEN_TRC_ELEM_INSTR_RANGE:
        take_range(elements, element, find_walk(elements, index));
        break;
    case OCSD_GEN_TRC_ELEM_EXCEPTION:
        add_exception(elements, element, find_walk(elements, index));
        break;
    case OCSD_GEN_TRC_ELEM_EXCEPTION_RET:
        if (elements->unit->core_kind == CORE_KIND_M)
            cortex_m_add_exception_return(&elements->nesting, writer);
        break;
    case OCSD_GEN_TRC_ELEM_PE_CONTEXT:
        set_core_state(elements, element);
        break;
    case OCSD_GEN_TRC_ELEM_TIMESTAMP:
        flow_writer_add_timestamp(writer, element->timestamp);
        break;
    case OCSD_GEN_TRC_ELEM_TRACE_ON:
        flow_writer_add_gap(
            writer, element->trace_on_reason == TRACE_ON_OVERFLOW ? GAP_OVERFLOW : GAP_FILTER, 0);
        break;
    case OCSD_GEN_TRC_ELEM_NO_SYNC:
        add_loss_of_sync(writer, element->unsync_eot_info);
        break;
    case OCSD_GEN_TRC_ELEM_ADDR_NACC: {
        const struct walk *walk = find_walk(elements, index);
        if (!walk || !walk->library_has_strayed)
            flow_writer_add_missing(writer, element->st_addr);
        break;
    }
    case OCSD_GEN_TRC_ELEM_I_RANGE_NOPATH:
    case OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN:
        flow_writer_add_gap(writer, GAP_ELIDED, 0);
        break;
    case OCSD_GEN_TRC_ELEM_MEMTRANS:
        if (element->mem_trans == OCSD_MEM_TRANS_FAIL)
            flow_writer_add_gap(writer, GAP_ELIDED, 0);
        break;
    default:
        break;
    }
}
