#include "daemon/replay/follow.h"

#include "daemon/replay/fast_path.h"

static const struct place untraced;

struct place follow_last_place(const struct replayer *replayer)
{
    if (replayer->phase == PHASE_AWAY)
        return replayer->last;
    if (replayer->phase == PHASE_IN_CODE)
        return flow_block_last(cell_code(replayer->cell), cell_block(replayer->cell));
    return flow_exception_source(&replayer->exception);
}

static bool has_pending_branch(const struct replayer *replayer)
{
    return replayer->phase == PHASE_IN_EXCEPTION ||
           (replayer->phase == PHASE_IN_CODE && replayer->taken);
}

static void sample_pending_branch(struct replayer *replayer, const struct place *target,
                                  unsigned flags)
{
    static const unsigned exception_flags[] = {
        [EXCEPTION_SYSCALL] = BRANCH_FLAG_CALL | BRANCH_FLAG_SYSCALL,
        [EXCEPTION_SYNCHRONOUS] = BRANCH_FLAG_CALL | BRANCH_FLAG_INTERRUPT,
        [EXCEPTION_ASYNCHRONOUS] = BRANCH_FLAG_CALL | BRANCH_FLAG_INTERRUPT | BRANCH_FLAG_ASYNC,
    };
    if (replayer->phase == PHASE_IN_EXCEPTION)
        flags |= exception_flags[replayer->exception.kind];
    else if (has_pending_branch(replayer))
        flags |= sampler_branch_flags(cell_block(replayer->cell), target->after_syscall);
    struct place source = follow_last_place(replayer);
    sampler_branch(&replayer->sampler, &source, target, flags);
}

struct path follow_find_node(struct replayer *replayer, enum outcome outcome,
                             const struct place *source, const struct place *target)
{
    struct arrival arrival = {outcome, replayer->node, source, target};
    struct path path = paths_follow(&replayer->graph, &replayer->state.stack, &arrival);
    replayer->node = path.node;
    if (replayer->call_log.open)
        call_log_move(&replayer->call_log, &replayer->sampler, &path, &arrival);
    return path;
}

/* Coming to be in a function whose call was not seen is no call of it. */
static bool is_call(const struct path *path, enum outcome outcome)
{
    return path->is_entered && outcome != OUTCOME_RETURNED && outcome != OUTCOME_UNWOUND;
}

/* Takes the open edge, or goes straight on, in the stack and the graph. */
static struct path take_pending_branch(struct replayer *replayer, const struct place *target,
                                       enum effect *effect, enum outcome *outcome)
{
    struct stack *stack = &replayer->state.stack;
    struct transfer transfer = {.from = follow_last_place(replayer), .to = *target};
    *effect = EFFECT_NONE;
    *outcome = OUTCOME_JUMPED;
    if (replayer->phase == PHASE_IN_EXCEPTION) {
        stack_take_exception(stack, &replayer->exception);
        *effect = EFFECT_DEPENDS;
        *outcome = OUTCOME_CALLED;
    } else if (has_pending_branch(replayer)) {
        transfer.block = cell_block(replayer->cell);
        *effect = stack_classify(&transfer);
        if (*effect != EFFECT_NONE)
            *outcome = stack_branch(stack, &transfer, *effect);
    }
    return follow_find_node(replayer, *outcome, &transfer.from, target);
}

static void count_calls(struct replayer *replayer, const struct path *path, enum outcome outcome)
{
    if (is_call(path, outcome))
        graph_count_call(&replayer->graph, path->node);
    if (path->returned_from)
        graph_count_call(&replayer->graph, path->returned_from);
}

void follow_arrive_unseen(struct replayer *replayer, const struct place *target)
{
    enum effect effect = EFFECT_NONE;
    enum outcome outcome = OUTCOME_JUMPED;
    struct path path = take_pending_branch(replayer, target, &effect, &outcome);
    count_calls(replayer, &path, outcome);
}

static void count_move(struct replayer *replayer, struct move *move)
{
    graph_count(&replayer->graph, &move->count, move->number, TALLY_MOVE);
}

/* Counts a taken branch whose target is not a block. `code` is NULL where trace ends. */
static void count_branch_to_offset(struct replayer *replayer, uint64_t offset,
                                   const struct flow_code *code)
{
    if (replayer->phase == PHASE_IN_CODE && replayer->taken)
        count_move(replayer, graph_move(&replayer->graph, replayer->cell,
                                        graph_word_for_offset(offset) | FLOW_TAKEN, code));
}

void follow_arrive(struct replayer *replayer, const struct place *target)
{
    if (replayer->phase == PHASE_AWAY)
        return;
    if (has_pending_branch(replayer) && replayer->sampler.wants_branches)
        sample_pending_branch(replayer, target, 0);
    struct flow_code code = place_code(target);
    count_branch_to_offset(replayer, target->offset, graph_intern_code(&replayer->graph, &code));
    follow_arrive_unseen(replayer, target);
}

void follow_end_trace(struct replayer *replayer)
{
    g_assert(replayer->cell || replayer->phase != PHASE_IN_CODE);
    if (replayer->cell) {
        struct place last = flow_block_last(cell_code(replayer->cell), cell_block(replayer->cell));
        sampler_flush_period(&replayer->sampler, &last);
    }
    sample_pending_branch(replayer, &untraced, BRANCH_FLAG_TRACE_END);
    count_branch_to_offset(replayer, 0, NULL);
}

/* Whether what the stack and the graph have just done will be right for the move every time. */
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

/* Goes to a block in a way that the graph has no link for, and makes one if it can. */
static struct cell *make_link(struct replayer *replayer, flow_word word, const struct place *target)
{
    struct stack *stack = &replayer->state.stack;
    struct graph *graph = &replayer->graph;
    struct cell *from = replayer->phase == PHASE_IN_CODE ? replayer->cell : NULL;
    struct stack_frame old_top = *stack->top;
    enum effect effect = EFFECT_NONE;
    enum outcome outcome = OUTCOME_JUMPED;
    struct path path = take_pending_branch(replayer, target, &effect, &outcome);
    struct cell *to = graph_cell(graph, path.node, word);
    if (from && effect == EFFECT_NONE && path.node == cell_node(from) && !path.is_entered &&
        !(replayer->taken && cell_block(from)->indirect))
        return from->next[replayer->taken] = to;

    struct move *move =
        from ? graph_move(graph, from, to->key.word | replayer->taken, replayer->code) : NULL;
    bool returned = old_top.resume.ip == target->ip;
    /* All that a move has counted are taken for calls, so one that enters must do so at once. */
    if (move && !move->to && (move->count == 0 || !is_call(&path, outcome)) &&
        can_repeat(stack, from, &path, effect, returned ? &old_top : NULL)) {
        move->to = to;
        move->effect = (uint8_t)effect;
        move->enters = is_call(&path, outcome);
    }
    if (move)
        count_move(replayer, move);
    if (!move || !move->enters)
        count_calls(replayer, &path, outcome);
    return to;
}

static struct cell *follow_link(struct replayer *replayer, flow_word word,
                                const struct place *target)
{
    static const enum outcome outcomes[] = {
        [EFFECT_NONE] = OUTCOME_JUMPED,
        [EFFECT_CALL] = OUTCOME_CALLED,
        [EFFECT_RETURN] = OUTCOME_RETURNED,
    };
    struct stack *stack = &replayer->state.stack;
    struct cell *from = replayer->cell;
    struct cell *next = from->next[replayer->taken];
    word &= ~(flow_word)FLOW_TAKEN;
    if (next->key.word == word && cell_code(from) == replayer->code)
        return next;
    struct move *move = fast_path_find_move(from, word | replayer->taken, replayer->code);
    struct stack_frame *top =
        move ? fast_path_apply_move(move, from, stack->top, stack->last) : NULL;
    if (!top)
        return NULL;
    count_move(replayer, move);
    stack->top = top;
    stack->context = replayer->node = cell_node(move->to);
    if (replayer->call_log.open) {
        struct place source = follow_last_place(replayer);
        call_log_move(&replayer->call_log, &replayer->sampler,
                      &(struct path){replayer->node, move->enters, NULL},
                      &(struct arrival){outcomes[move->effect], NULL, &source, target});
    }
    return move->to;
}

static void observe_before_block(struct replayer *replayer)
{
    const struct thread_state *state = &replayer->state;
    observers_choose_tallies(&replayer->observers, &replayer->graph, state);
    int64_t time = thread_clock_read(&state->clock, state->instructions + 1);
    for (struct observation *due = NULL; (due = observers_find_due(&replayer->observers, time));) {
        due->has_passed = true;
        due->stack = replayer_stack(replayer);
    }
}

static void observe_in_block(struct replayer *replayer, const struct block *block)
{
    const struct thread_state *state = &replayer->state;
    uint64_t first = state->instructions - block->instructions + 1;
    for (struct observation *due = NULL;
         (due = observers_find_due(&replayer->observers, thread_state_time(state)));) {
        uint32_t index = 0;
        while (thread_clock_read(&state->clock, first + index + 1) <= due->subscriber->stacks_at)
            index++;
        struct place place = flow_block_instruction(replayer->code, block, index);
        due->has_passed = true;
        due->stack = saved_stack_take(state, &place);
        due->stack.time = thread_clock_read(&state->clock, first + index);
    }
}

/*
 * The thread has come to a place, with this many bytes of code to run before its stack can change.
 * A sample is taken to be of this moment if it is of that code, and its time has about come.
 */
static bool complete_from_samples(struct replayer *replayer, const struct place *place,
                                  uint64_t size)
{
    const struct thread_clock *clock = &replayer->state.clock;
    int64_t soon = thread_state_time(&replayer->state) + clock->time_span.span / 4 + 1;
    for (GList *link = replayer->stack_samples.head; link && !place->privileged;
         link = link->next) {
        const struct unwound *sample = link->data;
        const struct place *sampled = &g_array_index(sample->frames, struct unwound_frame, 0).place;
        if (sample->position <= soon && sampled->ip - place->ip < size &&
            stack_complete_from_sample(&replayer->state.stack, sample)) {
            follow_find_node(replayer, OUTCOME_UNWOUND, NULL, place);
            return true;
        }
    }
    return false;
}

/* The slow way, which does everything. */
static void take_block(struct replayer *replayer, flow_word word)
{
    struct thread_state *state = &replayer->state;
    const struct block *block = flow_block(word);
    struct place start = flow_block_start(replayer->code, block);
    if (replayer->observers.observations)
        observe_before_block(replayer);
    if (replayer->sampler.wants_branches && has_pending_branch(replayer))
        sample_pending_branch(replayer, &start, 0);
    struct cell *cell = NULL;
    if (replayer->phase == PHASE_IN_CODE)
        cell = follow_link(replayer, word, &start);
    if (!cell && replayer->phase != PHASE_AWAY)
        cell = make_link(replayer, word, &start);
    bool is_completed = replayer->is_near_sample && state->clock.time_span.is_measured &&
                        complete_from_samples(replayer, &start, block->size);
    if (!cell || is_completed)
        cell = graph_cell(&replayer->graph, replayer->node, word);
    if (replayer->phase == PHASE_AWAY)
        saved_stack_clear(&replayer->last_seen);
    replayer->phase = PHASE_IN_CODE;
    replayer->has_run = true;
    replayer->cell = cell;
    replayer->taken = word & FLOW_TAKEN;
    graph_count(&replayer->graph, &cell->counts[replayer->taken], cell->number, replayer->taken);
    state->instructions += block->instructions;
    state->taken_branches += word & FLOW_TAKEN;
    if (state->instructions >= replayer->sampler.next_sample)
        sampler_block(&replayer->sampler, replayer->code, block);
    if (replayer->observers.observations)
        observe_in_block(replayer, block);
}

static void take_exception(struct replayer *replayer, const struct flow_exception *exception)
{
    struct place source = flow_exception_source(exception);
    if (replayer->observers.observations)
        observe_before_block(replayer);
    follow_arrive(replayer, &source);
    /* Without times, only the interrupt that took a sample shows where it belongs. */
    if (replayer->is_near_sample &&
        (replayer->state.clock.time_span.is_measured || exception->kind == EXCEPTION_ASYNCHRONOUS))
        complete_from_samples(replayer, &exception->resume, 1);
    saved_stack_clear(&replayer->last_seen);
    replayer->exception = *exception;
    replayer->phase = PHASE_IN_EXCEPTION;
    replayer->has_run = true;
}

void follow_set_time(struct replayer *replayer, struct flow_time time)
{
    struct thread_state *state = &replayer->state;
    int64_t earlier = state->clock.time_span.time;
    bool has_run = state->instructions > state->clock.instructions_before;
    thread_clock_set(&state->clock, time, state->instructions);
    sampler_retime(&replayer->sampler);
    /*
     * Times are estimates, so a sample stays for one stretch after its own. It is taken in an
     * interrupt, and the instruction that it names runs only when the kernel has returned.
     */
    bool has_run_user_code =
        has_run && replayer->phase == PHASE_IN_CODE && !cell_code(replayer->cell)->privileged;
    const struct unwound *next = NULL;
    while ((next = g_queue_peek_head(&replayer->stack_samples)) && time.is_measured &&
           has_run_user_code && next->position < earlier)
        unwound_release(g_queue_pop_head(&replayer->stack_samples));
    replayer->is_near_sample = next && next->position <= time.time + 2 * time.span + 1;
}

static void take_event(struct replayer *replayer, const struct flow_event *event)
{
    switch (event->type) {
    case FLOW_CODE:
        replayer->code = graph_intern_code(&replayer->graph, &event->code);
        break;
    case FLOW_TIME:
        follow_set_time(replayer, event->time);
        break;
    case FLOW_EXCEPTION:
        take_exception(replayer, &event->exception);
        break;
    }
}

static bool can_use_fast_path(const struct replayer *replayer)
{
    return replayer->phase == PHASE_IN_CODE && replayer->code == cell_code(replayer->cell) &&
           !replayer->call_log.open && !replayer->observers.observations &&
           !replayer->is_near_sample;
}

bool follow_execution(struct replayer *replayer, const struct flow *flow,
                      struct flow_execution *execution)
{
    const flow_word *at = flow->words + execution->first;
    const flow_word *end = flow->words + execution->end;
    while (at < end && !replayer->sampler.must_wait) {
        if (*at & FLOW_EVENT)
            take_event(replayer, flow_event_of(flow, *at++));
        else
            take_block(replayer, *at++);
        if (can_use_fast_path(replayer))
            at = fast_path_follow(replayer, flow, at, end);
    }
    execution->first = (uint32_t)(at - flow->words);
    return at == end;
}
