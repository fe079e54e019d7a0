#include "daemon/replay/follow_branch.h"

#include "daemon/replay/stack/places.h"

static const struct place untraced;

static struct place end_of_last_run(const struct follow_state *follow)
{
    return flow_block_last(&follow->last_code->linked.code, flow_last_block(follow->last_word));
}

struct place follow_last_place(const struct follow_state *follow)
{
    if (follow->phase == PHASE_AWAY)
        return follow->last;
    if (follow->phase == PHASE_IN_CODE)
        return end_of_last_run(follow);
    return flow_exception_source(&follow->exception);
}

struct saved_stack follow_last_stack(const struct follow_state *follow)
{
    if (follow->last_seen.chain || !follow->has_run)
        return saved_stack_copy(&follow->last_seen);
    struct place last = follow_last_place(follow);
    return thread_state_save_stack(&follow->state, &last);
}

static bool has_pending_branch(const struct follow_state *follow)
{
    return follow->phase == PHASE_IN_EXCEPTION ||
           (follow->phase == PHASE_IN_CODE && flow_ends_taken(follow->last_word));
}

static void sample_pending_branch(struct follow_state *follow, const struct place *target,
                                  unsigned flags)
{
    static const unsigned exception_flags[] = {
        [EXCEPTION_SYSCALL] = BRANCH_FLAG_CALL | BRANCH_FLAG_SYSCALL,
        [EXCEPTION_SYNCHRONOUS] = BRANCH_FLAG_CALL | BRANCH_FLAG_INTERRUPT,
        [EXCEPTION_ASYNCHRONOUS] = BRANCH_FLAG_CALL | BRANCH_FLAG_INTERRUPT | BRANCH_FLAG_ASYNC,
    };
    if (follow->phase == PHASE_IN_EXCEPTION)
        flags |= exception_flags[follow->exception.kind];
    else if (has_pending_branch(follow))
        flags |= sampler_branch_flags(flow_last_block(follow->last_word), target->after_syscall);
    struct place source = follow_last_place(follow);
    sampler_branch(&follow->sampler, &source, target, flags);
}

void follow_sample_pending(struct follow_state *follow, const struct place *target)
{
    if (follow->sampler.wants_branches && has_pending_branch(follow))
        sample_pending_branch(follow, target, 0);
}

struct path follow_find_node(struct follow_state *follow, enum outcome outcome,
                             const struct place *source, const struct place *target)
{
    struct arrival arrival = {outcome, follow->node, source, target};
    struct path path = paths_follow(&follow->graph, &follow->state.stack, &arrival);
    follow->node = path.node;
    if (call_log_is_on(&follow->call_log))
        call_log_move(&follow->call_log, &follow->sampler, &path, &arrival);
    if (path.is_entered && outcome != OUTCOME_RETURNED &&
        follow_watches_entries(follow, follow->graph.tree.nodes[path.node].function) &&
        place_starts_function(target))
        sampler_entry(&follow->sampler, target, outcome == OUTCOME_JUMPED ? source : NULL);
    return path;
}

void follow_leave_calls(struct follow_state *follow)
{
    follow->node = NO_CONTEXT;
    if (call_log_is_on(&follow->call_log))
        call_log_move(&follow->call_log, &follow->sampler, &(struct path){0}, &(struct arrival){0});
}

GPtrArray *follow_list_contexts(struct follow_state *follow)
{
    GPtrArray *held = g_ptr_array_new();
    g_ptr_array_add(held, &follow->node);
    stack_list_contexts(&follow->state.stack, held);
    call_log_list_contexts(&follow->call_log, held);
    return held;
}

/* Takes the pending branch or exception, or goes straight on, in the stack and the graph. */
void follow_arrive_unseen(struct follow_state *follow, const struct place *target)
{
    struct stack *stack = &follow->state.stack;
    struct transfer transfer = {.from = follow_last_place(follow), .to = *target};
    enum outcome outcome = OUTCOME_JUMPED;
    if (follow->phase == PHASE_IN_EXCEPTION) {
        stack_take_exception(stack, &follow->exception);
        outcome = OUTCOME_CALLED;
    } else if (has_pending_branch(follow)) {
        transfer.block = flow_last_block(follow->last_word);
        enum effect effect = stack_classify(&transfer);
        if (effect != EFFECT_NONE)
            outcome = stack_branch(stack, &transfer, effect);
    }
    struct path path = follow_find_node(follow, outcome, &transfer.from, target);
    /* Returning or unwinding into a function whose call was not seen does not count as a call. */
    if (path.is_entered && outcome != OUTCOME_RETURNED && outcome != OUTCOME_UNWOUND)
        graph_count_call(&follow->graph, path.node);
    if (path.returned_from != NO_CONTEXT)
        graph_count_call(&follow->graph, path.returned_from);
}

static void complete_from_samples(struct follow_state *follow, const struct place *place,
                                  uint64_t size)
{
    if (pending_samples_complete(&follow->pending_samples, &follow->state, place, size))
        follow_find_node(follow, OUTCOME_UNWOUND, NULL, place);
}

static const struct link *link_to_run(struct follow_state *follow, flow_word word)
{
    struct graph *graph = &follow->graph;
    const struct linked_code *code = &follow->code->linked;
    if (follow->phase == PHASE_IN_CODE) {
        const struct link *link = links_between(graph->links, link_words(follow->last_word, word),
                                                &follow->last_code->linked, code);
        if (link)
            return link;
        graph->refusals +=
            flow_ends_taken(follow->last_word) && flow_last_block(follow->last_word)->indirect;
    }
    return links_between(graph->links, link_words(0, word), NULL, code);
}

void follow_arrive_at_run(struct follow_state *follow, flow_word word, uint64_t duration)
{
    const struct block *block = flow_run(word)->blocks[0];
    struct place start = flow_block_start(&follow->code->linked.code, block);
    const struct link *link = link_to_run(follow, word);
    if (follow->phase == PHASE_AWAY)
        saved_stack_clear(&follow->last_seen);
    else
        follow_arrive_unseen(follow, &start);
    if (follow->pending_samples.is_near && follow->state.clock.time_span.is_measured)
        complete_from_samples(follow, &start, block->size);
    graph_count(&follow->graph, (struct link_count){follow->node, link->number, 1},
                (struct node_counts){0, flow_word_instructions(word), duration});
    follow->phase = PHASE_IN_CODE;
    follow->has_run = true;
    follow->last_word = word;
    follow->last_code = follow->code;
}

/* Counts a taken branch whose target is not a run. That is NULL where trace ends. */
static void count_branch_to(struct follow_state *follow, const struct place *target)
{
    if (follow->phase != PHASE_IN_CODE || !flow_ends_taken(follow->last_word))
        return;
    struct graph *graph = &follow->graph;
    const struct link *link =
        links_to_place(graph->links, follow->last_word, &follow->last_code->linked, target);
    if (link)
        graph_count(graph, (struct link_count){follow->node, link->number, 1},
                    (struct node_counts){0});
    else
        graph->refusals++;
}

void follow_arrive(struct follow_state *follow, const struct place *target)
{
    if (follow->phase == PHASE_AWAY)
        return;
    follow_sample_pending(follow, target);
    count_branch_to(follow, target);
    follow_arrive_unseen(follow, target);
}

void follow_take_exception(struct follow_state *follow, const struct flow_exception *exception)
{
    struct place source = flow_exception_source(exception);
    follow_arrive(follow, &source);
    /* Without times, only the interrupt that took a sample shows where it belongs. */
    if (follow->pending_samples.is_near &&
        (follow->state.clock.time_span.is_measured || exception->kind == EXCEPTION_ASYNCHRONOUS))
        complete_from_samples(follow, &exception->resume, 1);
    saved_stack_clear(&follow->last_seen);
    follow->exception = *exception;
    follow->phase = PHASE_IN_EXCEPTION;
    follow->has_run = true;
    follow->state.exceptions++;
    if (source.privileged)
        return;
    follow->has_faulted = exception->kind == EXCEPTION_SYNCHRONOUS;
    follow->fault = source;
    follow->fault_time = thread_state_time(&follow->state);
}

void follow_end_trace(struct follow_state *follow)
{
    if (follow->phase == PHASE_IN_CODE || follow->last_code) {
        struct place last = end_of_last_run(follow);
        sampler_flush_period(&follow->sampler, &last);
    }
    follow->state.instructions_at_trace_end = follow->state.instructions;
    sample_pending_branch(follow, &untraced, BRANCH_FLAG_TRACE_END);
    count_branch_to(follow, NULL);
}
