/* A replayer's steps, and what happens to a thread between its executions. */
#include "daemon/replay/replayer.h"

#include "daemon/replay/follow.h"
#include "daemon/replay/follow_branch.h"
#include "daemon/replay/follow_save.h"
#include "daemon/replay/follow_scope.h"
#include "daemon/replay/follow_time.h"
#include "daemon/replay/results.h"

struct replayer {
    struct follow_state follow;
    struct results results;
    bool awaits_end;         /* STEP_END came while it was tracing */
    uint64_t entry_watchers; /* those that the cells were made for: see struct sampler */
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
    sampler_init(&follow->sampler, &follow->state, &follow->graph.tree, &follow->node);
    follow->scope.next_time = POSITION_NEVER;
    follow->latest_gap = NO_TIME;
    return replayer;
}

void replayer_free(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    pending_samples_clear(&follow->pending_samples);
    saved_stack_clear(&follow->last_seen);
    call_log_clear(&follow->call_log);
    saved_stack_clear(&follow->scope.last_stack);
    sampler_clear(&follow->sampler);
    graph_clear(&follow->graph);
    results_clear(&replayer->results);
    stack_clear(&follow->state.stack);
    g_free(replayer);
}

void replayer_set_scope(struct replayer *replayer, const struct filter *scope)
{
    follow_scope_set(&replayer->follow, scope);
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
    if (follow->sampler.wants_entries && replayer->entry_watchers != follow->sampler.entry_watchers)
        graph_drop_cells(&follow->graph);
    replayer->entry_watchers = follow->sampler.entry_watchers;
    if (!follow->sampler.wants_calls && !consumers->keeps_calls)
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
    follow->departure = departure;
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
    struct departure *departure = &follow->departure;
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

/* The thread is about to come back at `now`. The trace shows a switch best, if it shows one at all.
 */
static void note_time_off(struct follow_state *follow, struct time_off time_off, int64_t now)
{
    if (follow->departure.was_switched_out)
        time_off = (struct time_off){UINT64_MAX, now};
    int64_t left = thread_state_time(&follow->state);
    if (!follow->state.clock.time_span.is_measured || time_off.until <= left)
        return;
    uint64_t nanoseconds = MIN(time_off.nanoseconds, (uint64_t)(time_off.until - left));
    follow->state.off_cpu += nanoseconds;
    if (nanoseconds > 0)
        sampler_wait(&follow->sampler, time_off.until, nanoseconds);
}

/* Returns false if the thread comes back only after its scope. */
static bool resume(struct replayer *replayer, const struct step *step, struct clock_span first)
{
    struct follow_state *follow = &replayer->follow;
    if (first.is_measured && follow->is_followed)
        note_time_off(follow, step->time_off, first.time);
    follow_time_set(follow, (struct clock_span){first.time, .is_measured = first.is_measured});
    if (follow->scope.filter)
        follow_scope_before(follow, 0);
    if (follow->scope.has_ended)
        return false;
    come_back(replayer, &step->slice.execution.start);
    return true;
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
    else if (!follow->is_followed)
        pending_samples_drop_through(&follow->pending_samples, first.time - 1);

    if (follow->phase != PHASE_AWAY && step->begins_trace)
        depart(replayer);
    const struct filter *scope = follow->scope.filter;
    if (follow->phase == PHASE_AWAY && scope)
        remember_stack(follow);
    if (follow->phase == PHASE_AWAY && scope && scope->limits_time && first.time > scope->time_to) {
        follow_scope_end(follow);
        return;
    }
    set_origin(follow, step->cpu, slice->view.comm);
    follow->state.stack.just_execed |= slice->view.execs != follow->execs;
    follow->execs = slice->view.execs;
    if (follow->phase == PHASE_AWAY && !resume(replayer, step, first))
        return;
    if (step->begins_trace)
        sampler_branch(&follow->sampler, &untraced, &slice->execution.start,
                       BRANCH_FLAG_TRACE_BEGIN);
    follow->is_tracing = follow->is_followed = true;
    follow_time_set(follow, first);
    if (scope)
        follow_scope_look_again(follow);
}

static bool step_execution(struct replayer *replayer, struct step *step)
{
    if (!step->has_begun)
        begin_execution(replayer, step);
    step->has_begun = true;
    return replayer->follow.scope.has_ended ||
           follow_execution(&replayer->follow, step->flow, &step->slice.execution);
}

static void step_switch_out(struct replayer *replayer, const struct place *next)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->phase != PHASE_AWAY) {
        remember_stack(follow);
        follow_arrive(follow, next);
        leave_trace(replayer, (struct departure){.next = *next, .was_switched_out = true});
    }
    follow->is_tracing = false;
}

static void leave_calls(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->call_log.count > 0 && follow->sampler.takes_calls_now)
        results_thaw(&replayer->results);
    follow_leave_calls(follow);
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
    follow->is_followed = follow->has_faulted = false;
    leave_calls(replayer);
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
    if (follow->is_tracing)
        follow_end_trace(follow);
    else
        time = MAX(time, slice->time);
    follow->is_tracing = false;
    follow->latest_gap = MAX(follow->latest_gap, time);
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

static bool has_pending_exception(const struct follow_state *follow)
{
    return follow->phase == PHASE_IN_EXCEPTION ||
           (follow->phase == PHASE_AWAY && follow->departure.how == LEFT_BY_EXCEPTION);
}

static void step_fork(struct replayer *replayer, struct fork_stack *fork_stack)
{
    struct follow_state *follow = &replayer->follow;
    fork_stack->frames = stack_copy_for_child(
        &follow->state.stack, has_pending_exception(follow) ? &follow->exception : NULL);
    fork_stack->is_ready = true;
}

static void step_inherit(struct replayer *replayer, const struct fork_stack *fork_stack)
{
    if (!fork_stack->frames)
        return;
    stack_inherit(&replayer->follow.state.stack, fork_stack->frames);
    replayer->follow.departure = (struct departure){.next.privileged = true};
}

static bool holds_contexts(struct follow_state *follow)
{
    g_autoptr(GPtrArray) held = follow_list_contexts(follow);
    for (guint i = 0; i < held->len; i++) {
        if (*(const uint32_t *)held->pdata[i] > ROOT_NODE)
            return true;
    }
    return false;
}

/* Even a thread that has ended may have frames, such as those of a stack that it had set aside. */
static void step_save(struct replayer *replayer, struct saved_replay *saved)
{
    bool must_thaw = replayer->results.frozen && holds_contexts(&replayer->follow);
    if (must_thaw)
        results_thaw(&replayer->results);
    follow_save(&replayer->follow, saved);
    if (must_thaw && replayer->follow.node == NO_CONTEXT)
        results_freeze(&replayer->results);
}

static void step_exit(struct follow_state *follow)
{
    if (follow->has_faulted &&
        (has_pending_exception(follow) || follow_last_place(follow).privileged))
        sampler_crash(&follow->sampler, &follow->fault, follow->fault_time);
    follow->has_faulted = false;
}

void replayer_freeze(struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    if (follow->scope.has_ended || (follow->phase == PHASE_AWAY && !follow->is_tracing))
        results_freeze(&replayer->results);
}

static void step_end(struct replayer *replayer)
{
    struct follow_state *follow = &replayer->follow;
    leave_calls(replayer);
    pending_samples_clear(&follow->pending_samples);
    replayer->awaits_end = follow->is_tracing;
    if (follow->is_tracing)
        return;
    lose_stack(replayer, GAP_STOPPED);
    call_log_clear(&follow->call_log);
    results_freeze(&replayer->results);
}

bool replayer_step(struct replayer *replayer, struct step *step)
{
    struct follow_state *follow = &replayer->follow;
    /* Others wait for these two. */
    if (follow->scope.has_ended && step->type != STEP_FORK && step->type != STEP_SAVE)
        return true;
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
    case STEP_SAVE:
        step_save(replayer, step->saved);
        break;
    case STEP_EXIT:
        step_exit(follow);
        break;
    case STEP_END:
        step_end(replayer);
        break;
    }
    if (replayer->awaits_end && !follow->is_tracing)
        step_end(replayer);
    return true;
}

struct replay_totals replayer_totals(const struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    return (struct replay_totals){
        .instructions = follow->scope.filter ? follow_scope_counts(follow).instructions
                                             : follow->state.instructions,
        .has_stack = follow->has_run,
        .scope_comm = follow->scope.comm,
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

struct flow_counts replayer_scope_counts(const struct replayer *replayer)
{
    return follow_scope_counts(&replayer->follow);
}

void replayer_restore(struct replayer *replayer, const struct saved_replay *saved,
                      struct block_cache *blocks)
{
    struct follow_state *follow = &replayer->follow;
    follow_restore(follow, saved, blocks);
    /* It had been told to end while it was still running. */
    if (follow->phase != PHASE_AWAY && follow->node == NO_CONTEXT) {
        follow->is_tracing = false;
        lose_stack(replayer, GAP_STOPPED);
    }
}

void replayer_merge(struct replayer *into, struct replayer *from, const struct name *comm)
{
    results_take(&into->results, &from->results);
    into->follow.state.instructions += replayer_totals(from).instructions;
    into->follow.state.origin.comm = comm;
    sampler_hand_over_drops(&from->follow.sampler, &into->follow.sampler);
}

const struct dso *replayer_needed_dso(const struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    if (follow->phase == PHASE_AWAY)
        return follow->departure.branch.block ? follow->departure.branch.from.dso : NULL;
    return follow->last_code ? follow->last_code->linked.code.dso : NULL;
}

void replayer_forget_code(struct replayer *replayer, GHashTable *dsos, const uint32_t *link_map)
{
    struct follow_state *follow = &replayer->follow;
    if (follow->last_code && g_hash_table_contains(dsos, follow->last_code->linked.code.dso))
        follow->last_code = NULL;
    results_renumber_links(&replayer->results, link_map);
}

struct saved_stack replayer_copy_stack(const struct replayer *replayer)
{
    const struct follow_state *follow = &replayer->follow;
    return follow->scope.is_ending ? saved_stack_copy(&follow->scope.last_stack)
                                   : follow_last_stack(follow);
}

struct thread_profile *replayer_copy_profile(struct replayer *replayer, bool with_links)
{
    return results_copy_profile(&replayer->results, with_links);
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
