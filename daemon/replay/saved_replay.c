#include "daemon/replay/saved_replay.h"

#include "daemon/replay/follow_state.h"

struct saved_replay *saved_replay_new(void)
{
    return g_atomic_rc_box_new0(struct saved_replay);
}

static void clear_saved(void *pointer)
{
    struct saved_replay *saved = pointer;
    stack_copy_clear(&saved->stack);
    saved_contexts_clear(&saved->contexts);
    g_clear_pointer(&saved->calls, g_array_unref);
    unwound_list_clear(&saved->samples);
    saved_stack_clear(&saved->last_stack);
}

void saved_replay_release(struct saved_replay *saved)
{
    g_atomic_rc_box_release_full(saved, clear_saved);
}

size_t saved_replay_size(const struct saved_replay *saved)
{
    return sizeof *saved + stack_copy_size(&saved->stack) + array_bytes(saved->contexts.nodes) +
           array_bytes(saved->contexts.looped) + array_bytes(saved->calls) +
           array_bytes(saved->samples) + array_bytes(saved->last_stack.chain);
}

static const struct saved_context *context_at(const struct saved_replay *saved, uint32_t node)
{
    return &g_array_index(saved->contexts.nodes, struct saved_context, node - FIRST_SAVED_CONTEXT);
}

/* There is one for each node on the thread's path, or none at all. */
static bool are_calls_valid(const struct saved_replay *saved, uint32_t depth)
{
    if (!saved->calls)
        return true;
    uint32_t node = saved->node;
    for (guint i = saved->calls->len; saved->calls->len == depth && i-- > 0;) {
        const struct open_call *call = &g_array_index(saved->calls, struct open_call, i);
        const struct saved_context *context = context_at(saved, node);
        if (call->node != node || call->record.depth != i ||
            call->record.first_instruction > saved->instructions ||
            call->record.taken_branches > saved->taken_branches ||
            call->record.off_cpu > saved->off_cpu ||
            (context->label.function && call->place.dso != context->label.dso))
            return false;
        node = context->parent;
    }
    return saved->calls->len == depth;
}

static bool is_clock_valid(const struct saved_replay *saved)
{
    const struct clock_span *span = &saved->clock.time_span;
    if (saved->clock.instructions_before > saved->instructions)
        return false;
    return span->time == NO_TIME ? !span->is_measured : span->span < POSITION_NEVER - span->time;
}

static bool is_instruction_valid(const struct saved_instruction *last)
{
    const struct symbol *symbol = last->symbol;
    return last->size > 0 &&
           (!symbol || last->offset - symbol->offset <= (uint64_t)INT64_MAX - last->size);
}

/* The fast path takes the thread's code from its context. */
static bool is_in_its_context(const struct saved_replay *saved)
{
    if (saved->phase != PHASE_IN_CODE || saved->node == NO_CONTEXT)
        return true;
    const struct saved_context *context = context_at(saved, saved->node);
    struct flow_code code = {context->label.dso, context->bias, context->label.privileged};
    return flow_codes_equal(&code, &saved->last_instruction.code);
}

static bool is_exception_valid(const struct flow_exception *exception)
{
    return !exception->resume.symbol || place_symoff(&exception->resume) >= exception->call_size;
}

bool saved_replay_is_valid(const struct saved_replay *saved)
{
    uint32_t depth = 0;
    const struct saved_instruction *last = &saved->last_instruction;
    bool is_away = saved->phase == PHASE_AWAY;
    bool needs_instruction =
        is_away ? saved->departure.how == LEFT_BY_BRANCH : saved->phase == PHASE_IN_CODE;
    if (!saved_contexts_are_valid(&saved->contexts, saved->node, &depth) ||
        saved->node == ROOT_NODE ||
        (last->code.dso ? !is_instruction_valid(last) : needs_instruction))
        return false;
    return is_clock_valid(saved) && is_in_its_context(saved) &&
           is_exception_valid(&saved->exception) &&
           saved->instructions_at_trace_end <= saved->instructions &&
           stack_copy_is_valid(&saved->stack, saved_contexts_end(&saved->contexts)) &&
           are_calls_valid(saved, depth);
}
