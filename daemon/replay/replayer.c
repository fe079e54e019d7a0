/* A replayer's steps, and what happens to a thread between its executions. */
#include "daemon/replay/replayer.h"

#include "daemon/replay/follow.h"
#include "daemon/replay/follow_branch.h"
#include "daemon/replay/follow_time.h"
#include "daemon/replay/results.h"

struct replayer {
    struct follow_state follow;
    struct results results;
    struct departure departure; /* while the thread is away: how it left */
    bool tracing;               /* no gap or switch has come since it last executed something */
    bool is_followed;           /* it has run since its stack was last lost */
    bool awaits_end;            /* STEP_END came while it was tracing */
    uint32_t execs;
};

static const struct place untraced;

struct replayer *replayer_new(const struct thread *thread, struct links *links, uint32_t max_depth)
{
    struct replayer *replayer = g_new0(struct replayer, 1);
    struct follow_state *follow = &replayer->follow;
    replayer->results.follow = follow;
    follow->state.origin.thread = thread;
    follow->state.origin.cpu = NO_ID;
    follow->state.clock.time_span.time = NO_TIME;
    struct stack *stack = &follow->state.stack;
    stack_init(stack, links->labels.budget, max_depth);
    stack->is_one_thread = thread->tid != NO_ID;
    stack->is_new_thread = thread->parent && thread->pid != thread->tid;
    graph_init(&follow->graph, links, 2 * max_depth);
    sampler_init(&follow->sampler, &follow->state);
    return replayer;
}

void replayer_free(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    pending_samples_clear(&follow->pending_samples);
    saved_stack_clear(&follow->last_seen);
    call_log_clear(&follow->call_log);
    observers_clear(&follow->observers);
    sampler_clear(&follow->sampler);
    graph_clear(&follow->graph);
    results_clear(&replayer->results);
    stack_clear(&follow->state.stack);
    g_free(replayer);
}

static void start_call_log(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->node != NO_CONTEXT)
        results_thaw(&replayer->results);
    call_log_start(&follow->call_log, &follow->sampler, &follow->graph.tree, follow->node);
}

void replayer_attach(struct replayer *replayer, const struct replay_consumers *consumers)
{
    struct follow_state *follow = &replayer->follow;
    results_tidy(&replayer->results);
    sampler_attach(&follow->sampler, consumers->sinks, consumers->sink_count);
    observers_attach(&follow->observers, &follow->graph, consumers->observers,
                     consumers->observer_count);
    if (!follow->sampler.wants_calls)
        call_log_clear(&follow->call_log);
    else if (!call_log_is_on(&follow->call_log))
        start_call_log(replayer);
}

void replayer_detach(struct replayer *replayer)
{
    sampler_detach(&replayer->follow.sampler);
}

/*
 * Call before the stack changes without an instruction having run, so that a query still gets the
 * stack as of the last instruction.
 */
static void remember_stack(struct follow_state *follow)
{
    if (!follow->last_seen.chain)
        follow->last_seen = follow_last_stack(follow);
}

/* The thread leaves the trace, and no branch is pending: the stack is already up to date. */
static void leave_trace(struct replayer *replayer, struct departure departure)
{
    struct follow_state *follow = &replayer->follow;
    follow->last = follow_last_place(follow);
    follow->phase = PHASE_AWAY;
    replayer->departure = departure;
}

/* The thread leaves the trace. Its pending branch or exception is applied when it comes back. */
static void depart(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    struct place last = follow_last_place(follow);
    struct departure departure = {.next.privileged = last.privileged};
    if (follow->phase == PHASE_IN_EXCEPTION) {
        departure.how = LEFT_BY_EXCEPTION;
    } else {
        const struct block *block = flow_last_block(follow->last_word);
        bool taken = flow_ends_taken(follow->last_word);
        departure.how = taken ? LEFT_BY_BRANCH : LEFT_IN_CODE;
        departure.branch = (struct transfer){.block = block, .from = last};
        if (!taken)
            departure.next = place_moved(last, block->last_size);
        else if (!block->indirect)
            departure.next.ip = flow_block_start(&follow->last_code->linked.code, block).ip +
                                (uint64_t)(int64_t)block->target;
    }
    leave_trace(replayer, departure);
}

/* The thread was away, and is seen again at the target. */
static void come_back(struct replayer *replayer, const struct place *target)
{
    struct follow_state *follow = &replayer->follow;
    struct stack *stack = &follow->state.stack;
    struct departure *departure = &replayer->departure;
    if (departure->how == LEFT_BY_EXCEPTION)
        stack_take_exception(stack, &follow->exception);
    bool goes_on = departure->how != LEFT_BY_EXCEPTION && departure->next.ip == target->ip;
    enum outcome outcome = stack_resume(stack, departure, target);
    struct path path = follow_find_node(follow, outcome, goes_on ? &follow->last : NULL, target);
    if (path.is_entered && (outcome == OUTCOME_CALLED || outcome == OUTCOME_JUMPED))
        graph_count_call(&follow->graph, path.node);
    *departure = (struct departure){.next = *target};
}

static void set_origin(struct follow_state *follow, int32_t cpu, const struct name *comm)
{
    if (cpu == follow->state.origin.cpu && comm == follow->state.origin.comm)
        return;
    follow->state.origin.cpu = cpu;
    follow->state.origin.comm = comm;
    sampler_update_origin(&follow->sampler);
}

static void begin_execution(struct replayer *replayer, const struct step *step)
{
    struct follow_state *follow = &replayer->follow;
    const struct flow_slice *slice = &step->slice;
    struct clock_span first =
        follow_time_span(&step->flow->stamps[slice->execution.stamp], slice->execution.is_measured);
    /*
     * Drop the stack samples that are too old. Without timestamps, any sample since the stream's
     * previous buffer may belong to this execution. After a loss, a sample from before this
     * execution may show a different stack.
     */
    if (!first.is_measured)
        pending_samples_drop_through(&follow->pending_samples, slice->execution.last_dated - 1);
    else if (!replayer->is_followed)
        pending_samples_drop_through(&follow->pending_samples, first.time - 1);
    replayer->is_followed = true;
    if (follow->phase != PHASE_AWAY && step->begins_trace)
        depart(replayer);
    if (follow->phase == PHASE_AWAY && follow->observers.observations)
        remember_stack(follow);
    set_origin(follow, step->cpu, slice->view.comm);
    follow->state.stack.just_execed |= slice->view.execs != replayer->execs;
    replayer->execs = slice->view.execs;
    if (follow->phase == PHASE_AWAY) {
        follow_time_set(follow, (struct clock_span){first.time, .is_measured = first.is_measured});
        if (follow->observers.observations)
            observers_choose_tallies(&follow->observers, &follow->graph, &follow->state);
        come_back(replayer, &slice->execution.start);
    }
    if (step->begins_trace)
        sampler_branch(&follow->sampler, &untraced, &slice->execution.start,
                       BRANCH_FLAG_TRACE_BEGIN);
    replayer->tracing = true;
    follow_time_set(follow, first);
    observers_look_again(&follow->observers);
}

static bool step_execution(struct replayer *replayer, struct step *step)
{
    if (!step->has_begun)
        begin_execution(replayer, step);
    step->has_begun = true;
    return follow_execution(&replayer->follow, step->flow, &step->slice.execution);
}

static void step_switch_out(struct replayer *replayer, const struct place *next)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->phase != PHASE_AWAY) {
        remember_stack(follow);
        follow_arrive(follow, next);
        leave_trace(replayer, (struct departure){.next = *next, .was_switched_out = true});
    }
    replayer->tracing = false;
}

static void move_call_log(struct follow_state *follow, uint32_t node)
{
    follow->node = node;
    if (call_log_is_on(&follow->call_log))
        call_log_move(&follow->call_log, &follow->sampler, &(struct path){.node = node},
                      &(struct arrival){0});
}

static void enter_missing_code(struct replayer *replayer, const struct flow_gap *gap)
{
    struct follow_state *follow = &replayer->follow;
    struct stack *stack = &follow->state.stack;
    remember_stack(follow);
    if (follow->phase == PHASE_AWAY)
        come_back(replayer, &gap->place);
    else
        follow_arrive_unseen(follow, &gap->place);
    if (gap->is_local) {
        leave_trace(replayer,
                    (struct departure){.next = gap->place, .moves_within_function = true});
        return;
    }
    stack_enter_missing_code(stack, &gap->place, gap->hides_more);
    leave_trace(replayer, (struct departure){.how = LEFT_INTO_MISSING_CODE, .next = gap->place});
}

static void lose_stack(struct replayer *replayer, enum gap_reason reason)
{
    struct follow_state *follow = &replayer->follow;
    remember_stack(follow);
    stack_lose(&follow->state.stack);
    replayer->is_followed = false;
    move_call_log(follow, NO_CONTEXT);
    leave_trace(replayer, (struct departure){0});
    if (reason == GAP_LATE) /* what follows may well be earlier */
        follow->state.clock.time_span = (struct clock_span){.time = NO_TIME};
}

static void step_gap(struct replayer *replayer, const struct step *step)
{
    struct follow_state *follow = &replayer->follow;
    const struct flow_slice *slice = &step->slice;
    const struct flow_gap *gap = &slice->gap;
    int64_t time = thread_state_time(&follow->state);
    if (replayer->tracing)
        follow_end_trace(follow);
    else
        time = MAX(time, slice->time);
    replayer->tracing = false;
    if (step->cpu != follow->state.origin.cpu || slice->view.comm != follow->state.origin.comm)
        remember_stack(follow);
    set_origin(follow, step->cpu, slice->view.comm);
    if (gap_is_in_unread_code(gap->reason) && !gap->is_next_threads)
        enter_missing_code(replayer, gap);
    else if (gap_hides_calls(gap->reason))
        lose_stack(replayer, gap->reason);
    else if (follow->phase != PHASE_AWAY)
        depart(replayer);
    sampler_gap(&follow->sampler, gap, time);
}

static void step_fork(struct replayer *replayer, struct fork_stack *fork_stack)
{
    struct follow_state *follow = &replayer->follow;
    bool is_pending = follow->phase == PHASE_IN_EXCEPTION ||
                      (follow->phase == PHASE_AWAY && replayer->departure.how == LEFT_BY_EXCEPTION);
    fork_stack->frames =
        stack_copy_for_child(&follow->state.stack, is_pending ? &follow->exception : NULL);
    fork_stack->is_ready = true;
}

static void step_inherit(struct replayer *replayer, const struct fork_stack *fork_stack)
{
    if (!fork_stack->frames)
        return;
    stack_inherit(&replayer->follow.state.stack, fork_stack->frames);
    replayer->departure = (struct departure){.next.privileged = true};
}

void replayer_freeze(struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    bool has_open_calls = call_log_is_on(&follow->call_log) && follow->node != NO_CONTEXT;
    if (follow->phase == PHASE_AWAY && !replayer->tracing && !has_open_calls)
        results_freeze(&replayer->results);
}

static void step_end(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    move_call_log(follow, NO_CONTEXT);
    pending_samples_clear(&follow->pending_samples);
    replayer->awaits_end = replayer->tracing;
    if (replayer->tracing)
        return;
    lose_stack(replayer, GAP_STOPPED);
    results_freeze(&replayer->results);
}

bool replayer_step(struct replayer *replayer, struct step *step)
{
    if (step->type == STEP_EXECUTION ||
        (step->type == STEP_GAP && gap_is_in_unread_code(step->slice.gap.reason)))
        results_thaw(&replayer->results);
    switch (step->type) {
    case STEP_EXECUTION:
        return step_execution(replayer, step);
    case STEP_SWITCH_OUT:
        step_switch_out(replayer, &step->slice.execution.start);
        break;
    case STEP_GAP:
        step_gap(replayer, step);
        break;
    case STEP_FORK:
        step_fork(replayer, step->fork_stack);
        break;
    case STEP_INHERIT:
        step_inherit(replayer, step->fork_stack);
        break;
    case STEP_STACK_SAMPLE:
        pending_samples_add(&replayer->follow.pending_samples, g_steal_pointer(&step->sample));
        break;
    case STEP_END:
        step_end(replayer);
        break;
    }
    if (replayer->awaits_end && !replayer->tracing)
        step_end(replayer);
    return true;
}

struct replay_totals replayer_totals(const struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    return (struct replay_totals){
        .instructions = follow->state.instructions,
        .time = thread_state_time(&follow->state),
        .size = results_size(&replayer->results),
        .frozen_size = replayer->results.frozen ? frozen_size(replayer->results.frozen) : 0,
        .reducible_size = results_reducible_size(&replayer->results),
        .stack_overflows = follow->state.stack.overflows + follow->graph.overflows,
        .refused_contexts = follow->graph.refusals,
        .overload_gaps = follow->sampler.overload_gaps,
        .slow_subscriber_gaps = follow->sampler.slow_subscriber_gaps,
        .has_unreported_drops = sampler_has_unreported_drops(&follow->sampler),
    };
}

void replayer_merge(struct replayer *into, struct replayer *from, const struct name *comm)
{
    results_take(&into->results, &from->results);
    into->follow.state.instructions += from->follow.state.instructions;
    into->follow.state.origin.comm = comm;
    sampler_hand_over_drops(&from->follow.sampler, &into->follow.sampler);
}

const struct dso *replayer_needed_dso(const struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    if (follow->phase == PHASE_AWAY)
        return replayer->departure.branch.block ? replayer->departure.branch.from.dso : NULL;
    return follow->last_code ? follow->last_code->linked.code.dso : NULL;
}

void replayer_forget_code(struct replayer *replayer, GHashTable *dsos, const uint32_t *link_map)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->last_code && g_hash_table_contains(dsos, follow->last_code->linked.code.dso))
        follow->last_code = NULL;
    results_renumber_links(&replayer->results, link_map);
}

struct saved_stack replayer_copy_stack(const struct replayer *replayer, uint64_t observer,
                                       bool *is_latest)
{
    const struct observation *observation = observers_find(&replayer->follow.observers, observer);
    *is_latest = !observation || !observation->has_passed;
    return *is_latest ? follow_last_stack(&replayer->follow)
                      : saved_stack_copy(&observation->stack);
}

struct thread_profile *replayer_copy_profile(struct replayer *replayer, uint64_t observer,
                                             bool with_links)
{
    return results_copy_profile(&replayer->results, observer, with_links);
}

struct thread_profile *replayer_copy_changes(struct replayer *replayer, uint64_t bookmark,
                                             bool with_links)
{
    return results_copy_changes(&replayer->results, bookmark, with_links);
}

void replayer_drop_bookmark(struct replayer *replayer, uint64_t bookmark)
{
    results_drop_bookmark(&replayer->results, bookmark);
}
