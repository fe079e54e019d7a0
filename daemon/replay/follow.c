#include "daemon/replay/follow.h"

#include "daemon/replay/fast_path.h"

static const struct place untraced;

struct place follow_last_place(const struct follow_state *follow)
{
    if (follow->phase == PHASE_AWAY)
        return follow->last;
    if (follow->phase == PHASE_IN_CODE)
        return flow_block_last(cell_code(follow->cell), cell_block(follow->cell));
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
    return follow->phase == PHASE_IN_EXCEPTION || (follow->phase == PHASE_IN_CODE && follow->taken);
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
        flags |= sampler_branch_flags(cell_block(follow->cell), target->after_syscall);
    struct place source = follow_last_place(follow);
    sampler_branch(&follow->sampler, &source, target, flags);
}

struct path follow_find_node(struct follow_state *follow, enum outcome outcome,
                             const struct place *source, const struct place *target)
{
    struct arrival arrival = {outcome, follow->node, source, target};
    struct path path = paths_follow(&follow->graph, &follow->state.stack, &arrival);
    follow->node = path.node;
    if (follow->call_log.open)
        call_log_move(&follow->call_log, &follow->sampler, &path, &arrival);
    return path;
}

/* Returning or unwinding into a function whose call was not seen does not count as a call. */
static bool is_call(const struct path *path, enum outcome outcome)
{
    return path->is_entered && outcome != OUTCOME_RETURNED && outcome != OUTCOME_UNWOUND;
}

/* Takes the pending branch or exception, or goes straight on, in the stack and the graph. */
static struct path take_pending_branch(struct follow_state *follow, const struct place *target,
                                       enum effect *effect, enum outcome *outcome)
{
    struct stack *stack = &follow->state.stack;
    struct transfer transfer = {.from = follow_last_place(follow), .to = *target};
    *effect = EFFECT_NONE;
    *outcome = OUTCOME_JUMPED;
    if (follow->phase == PHASE_IN_EXCEPTION) {
        stack_take_exception(stack, &follow->exception);
        *effect = EFFECT_DEPENDS;
        *outcome = OUTCOME_CALLED;
    } else if (has_pending_branch(follow)) {
        transfer.block = cell_block(follow->cell);
        *effect = stack_classify(&transfer);
        if (*effect != EFFECT_NONE)
            *outcome = stack_branch(stack, &transfer, *effect);
    }
    return follow_find_node(follow, *outcome, &transfer.from, target);
}

static void count_calls(struct follow_state *follow, const struct path *path, enum outcome outcome)
{
    if (is_call(path, outcome))
        graph_count_call(&follow->graph, path->node);
    if (path->returned_from)
        graph_count_call(&follow->graph, path->returned_from);
}

void follow_arrive_unseen(struct follow_state *follow, const struct place *target)
{
    enum effect effect = EFFECT_NONE;
    enum outcome outcome = OUTCOME_JUMPED;
    struct path path = take_pending_branch(follow, target, &effect, &outcome);
    count_calls(follow, &path, outcome);
}

static void count_move(struct follow_state *follow, struct move *move)
{
    graph_count(&follow->graph, &move->count, move->number, TALLY_MOVE);
}

/* Counts a taken branch whose target is not a block. `code` is NULL where trace ends. */
static void count_branch_to_offset(struct follow_state *follow, uint64_t offset,
                                   const struct flow_code *code)
{
    if (follow->phase == PHASE_IN_CODE && follow->taken)
        count_move(follow, graph_move(&follow->graph, follow->cell,
                                      graph_word_for_offset(offset) | FLOW_TAKEN, code));
}

void follow_arrive(struct follow_state *follow, const struct place *target)
{
    if (follow->phase == PHASE_AWAY)
        return;
    if (has_pending_branch(follow) && follow->sampler.wants_branches)
        sample_pending_branch(follow, target, 0);
    struct flow_code code = place_code(target);
    count_branch_to_offset(follow, target->offset, graph_intern_code(&follow->graph, &code));
    follow_arrive_unseen(follow, target);
}

void follow_end_trace(struct follow_state *follow)
{
    g_assert(follow->cell || follow->phase != PHASE_IN_CODE);
    if (follow->cell) {
        struct place last = flow_block_last(cell_code(follow->cell), cell_block(follow->cell));
        sampler_flush_period(&follow->sampler, &last);
    }
    sample_pending_branch(follow, &untraced, BRANCH_FLAG_TRACE_END);
    count_branch_to_offset(follow, 0, NULL);
}

/*
 * Whether what the stack and the graph have just done will be right each time that the move is
 * made. `old_top` is the frame that was on top, if the branch has returned to it.
 */
static bool can_repeat(const struct stack *stack, const struct cell *from, const struct path *path,
                       enum effect effect, const struct stack_frame *old_top)
{
    switch (effect) {
    case EFFECT_NONE:
        return true;
    case EFFECT_CALL:
        return stack->top->context == cell_node(from);
    case EFFECT_RETURN:
        return old_top && old_top->context == path->node && !path->is_entered;
    default:
        return false;
    }
}

/* Goes to a block in a way that the graph has no link for, and makes a link if it can. */
static struct cell *make_link(struct follow_state *follow, flow_word word,
                              const struct place *target)
{
    struct stack *stack = &follow->state.stack;
    struct graph *graph = &follow->graph;
    struct cell *from = follow->phase == PHASE_IN_CODE ? follow->cell : NULL;
    struct stack_frame old_top = *stack->top;
    enum effect effect = EFFECT_NONE;
    enum outcome outcome = OUTCOME_JUMPED;
    struct path path = take_pending_branch(follow, target, &effect, &outcome);
    struct cell *to = graph_cell(graph, path.node, word);
    if (from && effect == EFFECT_NONE && path.node == cell_node(from) && !path.is_entered &&
        !(follow->taken && cell_block(from)->indirect))
        return from->next[follow->taken] = to;

    struct move *move =
        from ? graph_move(graph, from, to->key.word | follow->taken, follow->code) : NULL;
    bool returned = old_top.resume.ip == target->ip;
    /*
     * Every count of a move that `enters` is reported as a call. So a move that enters a function
     * can become a link only while its count is 0.
     */
    if (move && !move->to && (move->count == 0 || !is_call(&path, outcome)) &&
        can_repeat(stack, from, &path, effect, returned ? &old_top : NULL)) {
        move->to = to;
        move->effect = (uint8_t)effect;
        move->enters = is_call(&path, outcome);
    }
    if (move)
        count_move(follow, move);
    if (!move || !move->enters)
        count_calls(follow, &path, outcome);
    return to;
}

/*
 * Follows a link as the fast path does, but also updates tallies and the call log. Returns NULL if
 * there is no link that can be followed.
 */
static struct cell *follow_link(struct follow_state *follow, flow_word word,
                                const struct place *target)
{
    static const enum outcome outcomes[] = {
        [EFFECT_NONE] = OUTCOME_JUMPED,
        [EFFECT_CALL] = OUTCOME_CALLED,
        [EFFECT_RETURN] = OUTCOME_RETURNED,
    };
    struct stack *stack = &follow->state.stack;
    struct cell *from = follow->cell;
    struct cell *next = from->next[follow->taken];
    word &= ~(flow_word)FLOW_TAKEN;
    if (next->key.word == word && cell_code(from) == follow->code)
        return next;
    struct move *move = fast_path_find_move(from, word | follow->taken, follow->code);
    struct stack_frame *top =
        move ? fast_path_apply_move(move, from, stack->top, stack->last) : NULL;
    if (!top)
        return NULL;
    count_move(follow, move);
    stack->top = top;
    stack->context = follow->node = cell_node(move->to);
    if (follow->call_log.open) {
        struct place source = follow_last_place(follow);
        call_log_move(&follow->call_log, &follow->sampler,
                      &(struct path){follow->node, move->enters, NULL},
                      &(struct arrival){outcomes[move->effect], NULL, &source, target});
    }
    return move->to;
}

/* Gives the last stack to each observer whose time comes before the next instruction. */
static void observe_before_block(struct follow_state *follow)
{
    const struct thread_state *state = &follow->state;
    observers_choose_tallies(&follow->observers, &follow->graph, state);
    int64_t time = thread_clock_read(&state->clock, state->instructions + 1);
    for (struct observation *due = NULL; (due = observers_find_due(&follow->observers, time));) {
        due->has_passed = true;
        due->stack = follow_last_stack(follow);
    }
}

/* Gives a stack to each observer whose time falls within the block that was just counted. */
static void observe_in_block(struct follow_state *follow, const struct block *block)
{
    const struct thread_state *state = &follow->state;
    uint64_t first = state->instructions - block->instructions + 1;
    for (struct observation *due = NULL;
         (due = observers_find_due(&follow->observers, thread_state_time(state)));) {
        uint32_t index = 0;
        while (thread_clock_read(&state->clock, first + index + 1) <= due->request->stacks_at)
            index++;
        struct place place = flow_block_instruction(follow->code, block, index);
        due->has_passed = true;
        due->stack = thread_state_save_stack(state, &place);
        due->stack.time = thread_clock_read(&state->clock, first + index);
    }
}

static bool complete_from_samples(struct follow_state *follow, const struct place *place,
                                  uint64_t size)
{
    if (!pending_samples_complete(&follow->pending_samples, &follow->state, place, size))
        return false;
    follow_find_node(follow, OUTCOME_UNWOUND, NULL, place);
    return true;
}

/* Takes one block the slow way, which can do everything. */
static void take_block(struct follow_state *follow, flow_word word)
{
    struct thread_state *state = &follow->state;
    const struct block *block = flow_block(word);
    struct place start = flow_block_start(follow->code, block);
    if (follow->observers.observations)
        observe_before_block(follow);
    if (follow->sampler.wants_branches && has_pending_branch(follow))
        sample_pending_branch(follow, &start, 0);
    struct cell *cell = NULL;
    if (follow->phase == PHASE_IN_CODE)
        cell = follow_link(follow, word, &start);
    if (!cell && follow->phase != PHASE_AWAY)
        cell = make_link(follow, word, &start);
    bool is_completed = follow->pending_samples.is_near && state->clock.time_span.is_measured &&
                        complete_from_samples(follow, &start, block->size);
    if (!cell || is_completed)
        cell = graph_cell(&follow->graph, follow->node, word);
    if (follow->phase == PHASE_AWAY)
        saved_stack_clear(&follow->last_seen);
    follow->phase = PHASE_IN_CODE;
    follow->has_run = true;
    follow->cell = cell;
    follow->taken = word & FLOW_TAKEN;
    graph_count(&follow->graph, &cell->counts[follow->taken], cell->number, follow->taken);
    state->instructions += block->instructions;
    state->taken_branches += word & FLOW_TAKEN;
    if (state->instructions >= follow->sampler.next_sample)
        sampler_block(&follow->sampler, follow->code, block);
    if (follow->observers.observations)
        observe_in_block(follow, block);
}

static void take_exception(struct follow_state *follow, const struct flow_exception *exception)
{
    struct place source = flow_exception_source(exception);
    if (follow->observers.observations)
        observe_before_block(follow);
    follow_arrive(follow, &source);
    /* Without times, only the interrupt that took a sample shows where it belongs. */
    if (follow->pending_samples.is_near &&
        (follow->state.clock.time_span.is_measured || exception->kind == EXCEPTION_ASYNCHRONOUS))
        complete_from_samples(follow, &exception->resume, 1);
    saved_stack_clear(&follow->last_seen);
    follow->exception = *exception;
    follow->phase = PHASE_IN_EXCEPTION;
    follow->has_run = true;
}

void follow_set_time(struct follow_state *follow, struct flow_time time)
{
    struct thread_state *state = &follow->state;
    int64_t earlier = state->clock.time_span.time;
    bool has_run = state->instructions > state->clock.instructions_before;
    thread_clock_set(&state->clock, time, state->instructions);
    sampler_update_time(&follow->sampler);
    /*
     * Times are estimates, so a stack sample is kept until one more span of time has passed. That
     * span must have run user code: the sample was taken in an interrupt, and its instruction runs
     * only after the interrupt returns.
     */
    bool has_run_user_code =
        has_run && follow->phase == PHASE_IN_CODE && !cell_code(follow->cell)->privileged;
    if (time.is_measured && has_run_user_code)
        pending_samples_drop_through(&follow->pending_samples, earlier - 1);
    pending_samples_set_time(&follow->pending_samples, time);
}

static void take_event(struct follow_state *follow, const struct flow_event *event)
{
    switch (event->type) {
    case FLOW_CODE:
        follow->code = graph_intern_code(&follow->graph, &event->code);
        break;
    case FLOW_TIME:
        follow_set_time(follow, event->time);
        break;
    case FLOW_EXCEPTION:
        take_exception(follow, &event->exception);
        break;
    }
}

static bool can_use_fast_path(const struct follow_state *follow)
{
    return follow->phase == PHASE_IN_CODE && follow->code == cell_code(follow->cell) &&
           !follow->call_log.open && !follow->observers.observations &&
           !follow->pending_samples.is_near;
}

bool follow_execution(struct follow_state *follow, const struct flow *flow,
                      struct flow_execution *execution)
{
    const flow_word *at = flow->words + execution->first;
    const flow_word *end = flow->words + execution->end;
    while (at < end && !follow->sampler.must_pause) {
        if (*at & FLOW_EVENT)
            take_event(follow, flow_event_of(flow, *at++));
        else
            take_block(follow, *at++);
        if (can_use_fast_path(follow))
            at = fast_path_follow(follow, flow, at, end);
    }
    execution->first = (uint32_t)(at - flow->words);
    return at == end;
}
