#include "daemon/replay/follow_scope.h"

#include "daemon/replay/follow_branch.h"
#include "daemon/replay/graph/saved_contexts.h"

void follow_scope_set(struct follow_state *follow, const struct filter *filter)
{
    follow->scope = (struct scope_state){filter, .next_time = INT64_MIN};
    follow->sampler.scope = filter;
    follow->sampler.is_before_scope = filter->limits_time;
    follow->graph.is_paused = true;
}

static struct flow_counts counts_of_thread(const struct thread_state *state)
{
    return (struct flow_counts){state->instructions, state->taken_branches, state->exceptions};
}

struct flow_counts follow_scope_counts(const struct follow_state *follow)
{
    const struct scope_state *scope = &follow->scope;
    struct flow_counts counts = scope->counted;
    if (!follow->graph.is_paused)
        flow_counts_add(&counts,
                        flow_counts_since(counts_of_thread(&follow->state), scope->at_change));
    return counts;
}

/* Contexts are listed in the order in which they first ran, and earlier ones must not show. */
static void restart_graph(struct follow_state *follow)
{
    g_autoptr(GPtrArray) held = follow_list_contexts(follow);
    struct saved_contexts saved = saved_contexts_of(&follow->graph, held);
    graph_empty(&follow->graph);
    saved_contexts_restore(&saved, &follow->graph);
    saved_contexts_clear(&saved);
    sampler_forget_contexts(&follow->sampler);
}

static void set_counting(struct follow_state *follow, bool is_counting)
{
    struct scope_state *scope = &follow->scope;
    if (follow->graph.is_paused != is_counting)
        return;
    scope->counted = follow_scope_counts(follow);
    scope->at_change = counts_of_thread(&follow->state);
    if (is_counting && !scope->has_counted)
        restart_graph(follow);
    else
        graph_flush(&follow->graph);
    scope->has_counted |= is_counting;
    follow->graph.is_paused = !is_counting;
}

static void keep_last_stack(struct follow_state *follow)
{
    struct scope_state *scope = &follow->scope;
    if (scope->is_ending)
        return;
    scope->is_ending = true;
    scope->last_stack = follow_last_stack(follow);
    scope->last_stack.time = MIN(scope->last_stack.time, scope->filter->time_to);
}

/* Ends the thread as it was after this many instructions. */
static void end_at(struct follow_state *follow, uint64_t instructions)
{
    struct thread_state *state = &follow->state;
    keep_last_stack(follow);
    set_counting(follow, false);
    follow->scope.has_ended = true;

    int64_t time = thread_clock_read(&state->clock, instructions);
    if (instructions < state->instructions)
        state->taken_branches -= flow_ends_taken(follow->last_word);
    state->instructions = instructions;
    if (time > follow->scope.filter->time_to)
        state->clock.time_span = (struct clock_span){.time = follow->scope.filter->time_to};
    follow_leave_calls(follow);
}

void follow_scope_end(struct follow_state *follow)
{
    end_at(follow, follow->state.instructions);
}

/* The thread's count at its last instruction that is no later than the time, from `first` on. */
static uint64_t count_through(const struct thread_state *state, uint64_t first, uint64_t last,
                              int64_t time)
{
    while (first < last && thread_clock_read(&state->clock, first + 1) <= time)
        first++;
    return first;
}

void follow_scope_before(struct follow_state *follow, uint32_t instructions)
{
    struct scope_state *scope = &follow->scope;
    const struct filter *filter = scope->filter;
    const struct thread_state *state = &follow->state;
    if (filter->limits_time && thread_state_time(state) > filter->time_to) {
        follow_scope_end(follow);
        return;
    }
    int64_t time = thread_clock_read(&state->clock, state->instructions + 1);
    set_counting(follow,
                 filter_takes_time(filter, time) && filter_takes_cpu(filter, state->origin.cpu));
    scope->next_time = POSITION_NEVER;
    if (!follow->graph.is_paused)
        scope->comm = state->origin.comm;
    if (!filter->limits_time)
        return;

    uint64_t last = state->instructions + instructions;
    if (follow->sampler.is_before_scope &&
        MAX(time, thread_clock_read(&state->clock, last)) >= filter->time_from)
        sampler_begin_scope(&follow->sampler,
                            count_through(state, state->instructions, last, filter->time_from - 1));
    if (time > filter->time_to)
        keep_last_stack(follow);
    scope->next_time =
        time < filter->time_from ? filter->time_from : MIN(filter->time_to, POSITION_NEVER - 1) + 1;
}

void follow_scope_after(struct follow_state *follow, const struct block *block)
{
    struct scope_state *scope = &follow->scope;
    const struct thread_state *state = &follow->state;
    if (!scope->filter->limits_time || thread_state_time(state) <= scope->filter->time_to)
        return;
    uint64_t before = state->instructions - block->instructions;
    uint64_t last = count_through(state, before, state->instructions, scope->filter->time_to);
    if (!scope->is_ending) {
        struct place place = flow_block_instruction(&follow->code->linked.code, block,
                                                    (uint32_t)(last - before - 1));
        scope->is_ending = true;
        scope->last_stack = thread_state_save_stack(state, &place);
        scope->last_stack.time = thread_clock_read(&state->clock, last);
    }
    end_at(follow, last);
}
