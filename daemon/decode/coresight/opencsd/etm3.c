#include "daemon/decode/coresight/opencsd/etm3.h"

#include "daemon/arch/arm/traits.h"
#include "daemon/decode/engine/block_scanner.h"
#include "daemon/image/functions.h"

enum {
    MAX_HELD = 1 << 14,
    MAX_OPEN_EXCEPTIONS = 8,
    NO_RANGE = -1,
    RESUME_UNKNOWN = 1, /* an odd address, at which no instruction can be */
};

#define M_CHAINED_ADDRESS 0xfffffffe /* as ETMv4 has it */

struct target {
    bool is_known;
    uint64_t address;
    ocsd_isa isa;
};

/* A taken indirect branch. */
struct branch {
    enum block_kind kind;
    uint64_t address;
    uint64_t returns_to; /* where its call or exception was seen to come from; or CALL_UNKNOWN */
};

/* An exception that came before the target of a branch was given. */
struct open_exception {
    guint held; /* the index of its element in `held` */
    unsigned depth;
    struct branch branch;
};

struct etm3_queue {
    struct elements *elements;
    GArray *held;
    int last_range;            /* in `held`, while it can be withdrawn; or NO_RANGE */
    bool has_left_exception;   /* that range ended a Cortex-M handler */
    struct target next;        /* the next instruction, if a packet has just given it */
    struct target interrupted; /* where the latest exception struck, if known */
    struct branch last_branch; /* its kind is BLOCK_PLAIN unless it was the last to run */
    bool lacks_code;           /* since the last address */
    ocsd_pe_context core_state;

    uint64_t successor; /* of the last instruction, if the code says; else 0 */
    struct call_stack calls;
    struct call_stack resumes; /* the return addresses of the exceptions in `calls` */
    unsigned depth;            /* the nesting of exceptions; only differences matter */
    struct open_exception open[MAX_OPEN_EXCEPTIONS];
    unsigned open_count;
};

struct etm3_queue *etm3_queue_new(struct elements *elements)
{
    struct etm3_queue *queue = g_new0(struct etm3_queue, 1);
    queue->elements = elements;
    queue->held = g_array_new(false, false, sizeof(ocsd_generic_trace_elem));
    etm3_queue_reset(queue);
    return queue;
}

void etm3_queue_free(struct etm3_queue *queue)
{
    if (!queue)
        return;
    g_array_unref(queue->held);
    g_free(queue);
}

void etm3_queue_reset(struct etm3_queue *queue)
{
    *queue = (struct etm3_queue){.elements = queue->elements,
                                 .held = g_array_set_size(queue->held, 0),
                                 .last_range = NO_RANGE};
}

static ocsd_generic_trace_elem *held_at(const struct etm3_queue *queue, guint index)
{
    return &g_array_index(queue->held, ocsd_generic_trace_elem, index);
}

static void set_resume(ocsd_generic_trace_elem *exception, struct target target)
{
    exception->excep_ret_addr = 1;
    exception->en_addr = target.address;
    exception->isa = target.isa;
}

/*
 * Whether the branch could have led to the target. This is checked because a handler may return to
 * another task.
 */
static bool can_lead_to(struct flow_writer *writer, const struct branch *branch,
                        struct target target)
{
    if (branch->returns_to != CALL_UNKNOWN || branch->kind == BLOCK_EXCEPTION_RETURN)
        return target.address == branch->returns_to;
    const struct mapped_range *mapped = flow_writer_resolve(writer, target.address);
    if (!mapped->image)
        return false;
    if (branch->kind == BLOCK_RETURN)
        return arm_is_after_call(mapped, target.address, elements_mode_of(target.isa));
    uint64_t offset = target.address - mapped->bias;
    const struct function *function = image_function_at(mapped->image, offset);
    return function && (function->offset == offset ||
                        (branch->kind == BLOCK_JUMP &&
                         branch->address - mapped->bias - function->offset < function->size));
}

static void leave_exception(struct etm3_queue *queue, bool switches_task)
{
    call_stack_leave_exception(&queue->calls);
    if (switches_task)
        queue->calls.depth = 0;
    queue->last_branch.returns_to = call_stack_return(&queue->resumes);
    /* With no address, the next exception has come at once, and returns to the same place. */
    unsigned first = queue->open_count;
    while (queue->next.is_known && first > 0 && queue->open[first - 1].depth == queue->depth)
        first--;
    if (first < queue->open_count && !switches_task &&
        can_lead_to(queue->elements->writer, &queue->open[first].branch, queue->next)) {
        for (unsigned i = first; i < queue->open_count; i++)
            set_resume(held_at(queue, queue->open[i].held), queue->next);
    }
    queue->open_count = first;
    queue->depth--;
}

/* The last range did run. Notes what it did to the stack. */
static void confirm_last_range(struct etm3_queue *queue, bool is_chained)
{
    if (queue->last_range == NO_RANGE)
        return;
    const ocsd_generic_trace_elem *range = held_at(queue, (guint)queue->last_range);
    bool has_left_exception = queue->has_left_exception;
    queue->last_range = NO_RANGE;
    queue->has_left_exception = false;
    queue->last_branch = (struct branch){.kind = BLOCK_PLAIN};
    queue->successor = range->en_addr;
    if (is_chained || !range->last_instr_exec || range->last_instr_sz == 0 ||
        (range->last_i_type != OCSD_INSTR_BR && range->last_i_type != OCSD_INSTR_BR_INDIRECT))
        return;
    const struct mapped_range *mapped =
        flow_writer_resolve(queue->elements->writer, range->st_addr);
    const struct block *block =
        mapped->image ? block_scanner_exact(mapped, range->st_addr, range->en_addr,
                                            elements_mode_of(range->isa), BLOCK_ENDS_IN_BRANCH)
                      : NULL;
    if (block && has_left_exception)
        block = cortex_m_return_block(mapped, block, CORTEX_M_TASK_BY_CODE);
    queue->successor = 0;
    if (!block)
        return;
    if (!block->indirect)
        queue->successor = range->st_addr + (uint64_t)block->target;
    else
        queue->last_branch = (struct branch){block->kind, range->st_addr, CALL_UNKNOWN};
    if (block->kind == BLOCK_CALL)
        call_stack_push(&queue->calls, range->en_addr);
    else if (block->kind == BLOCK_RETURN)
        queue->last_branch.returns_to = call_stack_return(&queue->calls);
    else if (block->kind == BLOCK_EXCEPTION_RETURN)
        leave_exception(queue, block->switches_stack);
}

static void release(struct etm3_queue *queue)
{
    for (guint i = 0; i < queue->held->len; i++)
        elements_take(queue->elements, 0, held_at(queue, i));
    g_array_set_size(queue->held, 0);
}

void etm3_queue_flush(struct etm3_queue *queue)
{
    confirm_last_range(queue, false);
    queue->open_count = 0;
    release(queue);
}

static void withdraw_last_range(struct etm3_queue *queue)
{
    const ocsd_generic_trace_elem *range = held_at(queue, (guint)queue->last_range);
    queue->next = (struct target){range->last_instr_sz > 0, range->st_addr, range->isa};
    g_array_remove_index(queue->held, (guint)queue->last_range);
    queue->last_range = NO_RANGE;
}

static void take_exception_packet(struct etm3_queue *queue, const ocsd_etmv3_pkt *packet)
{
    /* After a Cortex-M return, Cancel says only that the registers were not restored. */
    if (packet->exception.bits.cancel && queue->last_range != NO_RANGE &&
        !queue->has_left_exception)
        withdraw_last_range(queue);
    if (packet->exception.number == 0)
        return;
    bool chains = queue->has_left_exception && !queue->next.is_known;
    confirm_last_range(queue, chains);
    queue->interrupted =
        chains ? (struct target){true, M_CHAINED_ADDRESS, ocsd_isa_thumb2} : queue->next;
    if (!chains) {
        call_stack_push(&queue->calls, CALL_UNKNOWN);
        uint64_t resume = queue->next.is_known ? queue->next.address : queue->successor;
        call_stack_push(&queue->resumes, resume != 0 ? resume : RESUME_UNKNOWN);
        queue->depth++;
    }
}

bool etm3_queue_take_packet(struct etm3_queue *queue, const ocsd_etmv3_pkt *packet)
{
    const struct etm_unit *unit = queue->elements->unit;
    struct target target = {!cortex_m_is_marker(unit, packet->addr.val), packet->addr.val,
                            packet->curr_isa};
    switch (packet->type) {
    case ETM3_PKT_BRANCH_ADDRESS:
        if (packet->exception.bits.present)
            take_exception_packet(queue, packet);
        queue->next = target;
        queue->lacks_code = false;
        return false;
    case ETM3_PKT_I_SYNC:
    case ETM3_PKT_I_SYNC_CYCLE:
        target.is_known &= !packet->isync_info.no_address && !packet->isync_info.has_LSipAddress;
        if (packet->isync_info.reason != iSync_Periodic)
            etm3_queue_flush(queue);
        queue->next = target;
        queue->lacks_code = false;
        return false;
    case ETM3_PKT_P_HDR:
        if (packet->atom.num > 0) {
            confirm_last_range(queue, false);
            queue->next.is_known = false;
        }
        return true;
    case ETM3_PKT_EXCEPTION_EXIT: /* on other cores the instruction shows it */
        queue->has_left_exception = unit->core_kind == CORE_KIND_M && queue->last_range != NO_RANGE;
        return true;
    default:
        return false;
    }
}

static void hold_exception(struct etm3_queue *queue, ocsd_generic_trace_elem exception)
{
    enum block_kind kind = queue->last_branch.kind;
    if (queue->interrupted.is_known)
        set_resume(&exception, queue->interrupted);
    else if (kind != BLOCK_PLAIN && queue->open_count < MAX_OPEN_EXCEPTIONS)
        queue->open[queue->open_count++] =
            (struct open_exception){queue->held->len, queue->depth, queue->last_branch};
    queue->last_branch.kind = BLOCK_PLAIN;
    g_array_append_val(queue->held, exception);
}

/*
 * Whether what is held must be passed on before this element: at a change of thread, as the library
 * reads the new thread's code at once, and at a gap.
 */
static bool must_flush(struct etm3_queue *queue, const ocsd_generic_trace_elem *element)
{
    ocsd_pe_context before = queue->core_state;
    switch (element->elem_type) {
    case OCSD_GEN_TRC_ELEM_PE_CONTEXT:
        queue->core_state = element->context;
        return before.context_id != element->context.context_id ||
               before.vmid != element->context.vmid;
    case OCSD_GEN_TRC_ELEM_NO_SYNC:
    case OCSD_GEN_TRC_ELEM_TRACE_ON:
    case OCSD_GEN_TRC_ELEM_ADDR_NACC:
    case OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN:
        return true;
    default:
        return false;
    }
}

void etm3_queue_take_element(struct etm3_queue *queue, const ocsd_generic_trace_elem *element)
{
    /* Atoms in missing code have no address, and a gap has said why. */
    if (element->elem_type == OCSD_GEN_TRC_ELEM_ADDR_UNKNOWN && queue->lacks_code)
        return;
    queue->lacks_code |= element->elem_type == OCSD_GEN_TRC_ELEM_ADDR_NACC;
    if (must_flush(queue, element)) {
        etm3_queue_flush(queue);
        queue->calls.depth = queue->resumes.depth = 0;
        queue->successor = 0;
        queue->last_branch.kind = BLOCK_PLAIN;
    } else if (queue->held->len >= MAX_HELD) {
        etm3_queue_flush(queue);
    }
    if (element->elem_type == OCSD_GEN_TRC_ELEM_INSTR_RANGE) {
        confirm_last_range(queue, false);
        if (queue->open_count == 0)
            release(queue);
        queue->last_range = (int)queue->held->len;
    }
    if (element->elem_type != OCSD_GEN_TRC_ELEM_EXCEPTION)
        g_array_append_val(queue->held, *element);
    else if (!element->excep_data_marker)
        hold_exception(queue, *element);
    if (queue->last_range == NO_RANGE && queue->open_count == 0)
        release(queue);
}
