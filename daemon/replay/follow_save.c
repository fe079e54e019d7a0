#include "daemon/replay/follow_save.h"

#include "daemon/replay/follow_branch.h"

/* Saved files have these numbers. */
G_STATIC_ASSERT(PHASE_AWAY == 0 && PHASE_IN_CODE == 1 && PHASE_IN_EXCEPTION == 2);

static struct saved_instruction save_last_instruction(const struct follow_state *follow)
{
    const struct block *block = flow_last_block(follow->last_word);
    return (struct saved_instruction){
        .code = follow->last_code->linked.code,
        .offset = block_last_offset(block),
        .target = block->target - (block->size - block->last_size),
        .symbol = block->symbol,
        .function = block->function,
        .size = block->last_size,
        .kind = block->kind,
        .mode = block->mode,
        .target_mode = block->target_mode,
        .indirect = block->indirect,
        .conditional = block->conditional,
        .may_be_return = block->may_be_return,
        .is_plain_return = block->is_plain_return,
        .switches_stack = block->switches_stack,
        .is_taken = flow_ends_taken(follow->last_word),
    };
}

static void save_contexts(const struct follow_state *follow, struct saved_replay *saved)
{
    const struct call_log *log = &follow->call_log;
    saved->node = follow->node;
    saved->stack = stack_copy_of(&follow->state.stack);
    array_add_all(&saved->calls, log->open, log->count, sizeof *log->open);

    g_autoptr(GPtrArray) held = g_ptr_array_new();
    g_ptr_array_add(held, &saved->node);
    stack_copy_list_contexts(&saved->stack, held);
    ARRAY_FOR_EACH(struct open_call, call, saved->calls)
        g_ptr_array_add(held, &call->node);
    saved->contexts = saved_contexts_of(&follow->graph, held);
}

void follow_save(const struct follow_state *follow, struct saved_replay *saved)
{
    const struct thread_state *state = &follow->state;
    saved->time = follow->scope.has_ended ? POSITION_NEVER
                                          : MAX(thread_state_time(state), follow->latest_gap);
    saved->comm = state->origin.comm;
    saved->cpu = state->origin.cpu;
    saved->execs = follow->execs;
    saved->instructions = state->instructions;
    saved->taken_branches = state->taken_branches;
    saved->off_cpu = state->off_cpu;
    saved->instructions_at_trace_end = state->instructions_at_trace_end;
    saved->clock = state->clock;

    saved->phase = (uint8_t)follow->phase;
    saved->has_run = follow->has_run;
    saved->is_tracing = follow->is_tracing;
    saved->is_followed = follow->is_followed;
    if (follow->last_code)
        saved->last_instruction = save_last_instruction(follow);
    saved->exception = follow->exception;
    saved->last = follow->last;
    saved->departure.how = (uint8_t)follow->departure.how;
    saved->departure.next = follow->departure.next;
    saved->departure.moves_within_function = follow->departure.moves_within_function;
    saved->departure.was_switched_out = follow->departure.was_switched_out;
    saved->has_faulted = follow->has_faulted;
    saved->fault = follow->fault;
    saved->fault_time = follow->fault_time;

    save_contexts(follow, saved);
    unwound_list_add_queue(&saved->samples, &follow->pending_samples.queue);
    saved->last_stack = follow_last_stack(follow);
    saved->has_moved_from_last_stack = follow->last_seen.chain != NULL;
    saved->is_ready = true;
}

static void restore_last_instruction(struct follow_state *follow,
                                     const struct saved_instruction *saved,
                                     struct block_cache *blocks)
{
    bool is_branch = saved->kind != BLOCK_PLAIN && saved->kind != BLOCK_BARRIER;
    struct block wanted = {
        .offset = saved->offset,
        .size = saved->size,
        .instructions = 1,
        .is_branch = is_branch,
        .kind = saved->kind,
        .last_size = saved->size,
        .indirect = saved->indirect,
        .conditional = saved->conditional,
        .may_fall_through = !is_branch || saved->conditional,
        .may_be_return = saved->may_be_return,
        .is_plain_return = saved->is_plain_return,
        .switches_stack = saved->switches_stack,
        .mode = saved->mode,
        .target_mode = saved->target_mode,
        .target = saved->target,
        .symbol = saved->symbol,
        .function = saved->function,
    };
    const struct block *block = block_cache_add_alike(blocks, &wanted, follow->state.stack.budget);
    follow->last_word = flow_word_of_block(block, saved->is_taken);
    follow->code = follow->last_code = tree_intern_code(&follow->graph.tree, &saved->code);
    if (follow->departure.how == LEFT_BY_BRANCH)
        follow->departure.branch = (struct transfer){.block = block, .from = follow->last};
}

void follow_restore(struct follow_state *follow, const struct saved_replay *saved,
                    struct block_cache *blocks)
{
    struct thread_state *state = &follow->state;
    state->origin.comm = saved->comm;
    state->origin.cpu = saved->cpu;
    follow->execs = saved->execs;
    state->instructions = saved->instructions;
    state->taken_branches = saved->taken_branches;
    state->off_cpu = saved->off_cpu;
    state->instructions_at_trace_end = saved->instructions_at_trace_end;
    state->clock = saved->clock;

    follow->phase = saved->phase;
    follow->has_run = saved->has_run;
    follow->is_tracing = saved->is_tracing;
    follow->is_followed = saved->is_followed;
    follow->exception = saved->exception;
    follow->last = saved->last;
    follow->departure = (struct departure){
        .how = saved->departure.how,
        .next = saved->departure.next,
        .moves_within_function = saved->departure.moves_within_function,
        .was_switched_out = saved->departure.was_switched_out,
    };
    if (saved->last_instruction.code.dso)
        restore_last_instruction(follow, &saved->last_instruction, blocks);
    follow->has_faulted = saved->has_faulted;
    follow->fault = saved->fault;
    follow->fault_time = saved->fault_time;
    follow->latest_gap = saved->time;

    saved_contexts_restore(&saved->contexts, &follow->graph);
    stack_restore(&state->stack, &saved->stack);
    follow->node = saved->node;
    if (saved->calls && follow->graph.overflows == 0) /* or else their depths have changed */
        call_log_restore(&follow->call_log, &follow->graph.tree, (const void *)saved->calls->data,
                         saved->calls->len);
    ARRAY_FOR_EACH(struct unwound *, sample, saved->samples)
        pending_samples_add(&follow->pending_samples, g_atomic_rc_box_acquire(*sample));
    if (saved->has_moved_from_last_stack)
        follow->last_seen = saved_stack_copy(&saved->last_stack);
}
