/* A replayer's steps, and what happens between a thread's runs. */
#include "daemon/replay/follow.h"

enum {
    MAX_STACK_SAMPLES = 64
};

static const struct place untraced;

struct fork_stack *fork_stack_new(void)
{
    return g_atomic_rc_box_new0(struct fork_stack);
}

static void clear_fork_stack(void *fork_stack)
{
    g_clear_pointer(&((struct fork_stack *)fork_stack)->frames, g_array_unref);
}

void fork_stack_release(struct fork_stack *fork_stack)
{
    g_atomic_rc_box_release_full(fork_stack, clear_fork_stack);
}

void step_clear(struct step *step)
{
    g_clear_pointer(&step->fork_stack, fork_stack_release);
    g_clear_pointer(&step->sample, unwound_release);
}

struct replayer *replayer_new(const struct thread *thread, struct budget *budget,
                              uint32_t max_depth)
{
    struct replayer *replayer = g_new0(struct replayer, 1);
    replayer->state.thread = thread;
    replayer->state.cpu = NO_ID;
    replayer->state.clock.time_span.time = NO_TIME;
    struct stack *stack = &replayer->state.stack;
    stack_init(stack, budget, max_depth);
    stack->is_one_thread = thread->tid != NO_ID;
    stack->is_new_thread = thread->parent && thread->pid != thread->tid;
    graph_init(&replayer->graph, budget, 2 * max_depth);
    sampler_init(&replayer->sampler, &replayer->state);
    return replayer;
}

static void drop_stack_samples(struct replayer *replayer, int64_t through)
{
    const struct unwound *next = NULL;
    while ((next = g_queue_peek_head(&replayer->stack_samples)) && next->position <= through)
        unwound_release(g_queue_pop_head(&replayer->stack_samples));
    replayer->is_near_sample &= next != NULL;
}

void replayer_free(struct replayer *replayer)
{
    drop_stack_samples(replayer, POSITION_NEVER);
    saved_stack_clear(&replayer->last_seen);
    call_log_clear(&replayer->call_log);
    observers_clear(&replayer->observers);
    sampler_clear(&replayer->sampler);
    graph_clear(&replayer->graph);
    frozen_free(replayer->frozen);
    stack_clear(&replayer->state.stack);
    g_free(replayer);
}

void replayer_attach(struct replayer *replayer, const struct subscriber_set *subscriber_set)
{
    sampler_attach(&replayer->sampler, subscriber_set);
    observers_attach(&replayer->observers, &replayer->graph, subscriber_set);
    if (!replayer->sampler.wants_calls)
        call_log_clear(&replayer->call_log);
    else if (!replayer->call_log.open)
        call_log_start(&replayer->call_log, &replayer->sampler, replayer->node);
}

void replayer_detach(struct replayer *replayer)
{
    sampler_detach(&replayer->sampler);
}

struct saved_stack replayer_stack(const struct replayer *replayer)
{
    if (replayer->last_seen.chain || !replayer->has_run)
        return saved_stack_copy(&replayer->last_seen);
    struct place last = follow_last_place(replayer);
    return saved_stack_take(&replayer->state, &last);
}

/* Call before the stack changes without an instruction to show for it. */
static void remember_stack(struct replayer *replayer)
{
    if (!replayer->last_seen.chain)
        replayer->last_seen = replayer_stack(replayer);
}

/* The thread is away, and what it did last has been applied to its stack. */
static void stay_at(struct replayer *replayer, struct departure departure)
{
    replayer->last = follow_last_place(replayer);
    replayer->phase = PHASE_AWAY;
    replayer->departure = departure;
}

/* The thread is away, and what it did last is left for when it comes back. */
static void depart(struct replayer *replayer)
{
    struct place last = follow_last_place(replayer);
    struct departure departure = {.next.privileged = last.privileged};
    if (replayer->phase == PHASE_IN_EXCEPTION) {
        departure.how = LEFT_BY_EXCEPTION;
    } else {
        const struct block *block = cell_block(replayer->cell);
        departure.how = replayer->taken ? LEFT_BY_BRANCH : LEFT_IN_CODE;
        departure.branch = (struct transfer){.block = block, .from = last};
        if (!replayer->taken)
            departure.next = place_moved(last, block->last_size);
        else if (!block->indirect)
            departure.next.ip = flow_block_start(cell_code(replayer->cell), block).ip +
                                (uint64_t)(int64_t)block->target;
    }
    stay_at(replayer, departure);
}

static void come_back(struct replayer *replayer, const struct place *target)
{
    struct stack *stack = &replayer->state.stack;
    struct departure *departure = &replayer->departure;
    if (departure->how == LEFT_BY_EXCEPTION)
        stack_take_exception(stack, &replayer->exception);
    bool goes_on = departure->how != LEFT_BY_EXCEPTION && departure->next.ip == target->ip;
    enum outcome outcome = stack_resume(stack, departure, target);
    struct path path =
        follow_find_node(replayer, outcome, goes_on ? &replayer->last : NULL, target);
    if (path.is_entered && (outcome == OUTCOME_CALLED || outcome == OUTCOME_JUMPED))
        graph_count_call(&replayer->graph, path.node);
    *departure = (struct departure){.next = *target};
}

static void set_origin(struct replayer *replayer, int32_t cpu, const struct name *comm)
{
    if (cpu == replayer->state.cpu && comm == replayer->state.comm)
        return;
    replayer->state.cpu = cpu;
    replayer->state.comm = comm;
    sampler_update_origin(&replayer->sampler);
}

static void begin_execution(struct replayer *replayer, const struct step *step)
{
    const struct flow_slice *slice = &step->slice;
    struct flow_time first =
        flow_event_of(step->flow, step->flow->words[slice->execution.first])->time;
    /* With no times of its own, a run can hold the samples since its stream's last buffer. */
    if (!first.is_measured)
        drop_stack_samples(replayer, slice->execution.last_dated - 1);
    else if (!replayer->is_followed) /* nothing says that the stack was the same before */
        drop_stack_samples(replayer, first.time - 1);
    replayer->is_followed = true;
    if (replayer->phase != PHASE_AWAY && step->begins_trace)
        depart(replayer);
    if (replayer->phase == PHASE_AWAY && replayer->observers.observations)
        remember_stack(replayer);
    set_origin(replayer, step->cpu, slice->view.comm);
    replayer->state.stack.just_execed |= slice->view.execs != replayer->execs;
    replayer->execs = slice->view.execs;
    if (replayer->phase == PHASE_AWAY) {
        follow_set_time(replayer, (struct flow_time){first.time, .is_measured = first.is_measured});
        if (replayer->observers.observations)
            observers_choose_tallies(&replayer->observers, &replayer->graph, &replayer->state);
        come_back(replayer, &slice->execution.start);
    }
    if (step->begins_trace)
        sampler_branch(&replayer->sampler, &untraced, &slice->execution.start,
                       BRANCH_FLAG_TRACE_BEGIN);
    replayer->tracing = true;
}

static bool step_execution(struct replayer *replayer, struct step *step)
{
    if (!step->has_begun)
        begin_execution(replayer, step);
    step->has_begun = true;
    return follow_execution(replayer, step->flow, &step->slice.execution);
}

static void step_switch_out(struct replayer *replayer, const struct place *next)
{
    if (replayer->phase != PHASE_AWAY) {
        remember_stack(replayer);
        follow_arrive(replayer, next);
        stay_at(replayer, (struct departure){.next = *next, .was_switched_out = true});
    }
    replayer->tracing = false;
}

static void move_call_log(struct replayer *replayer, struct node *node)
{
    replayer->node = node;
    if (replayer->call_log.open)
        call_log_move(&replayer->call_log, &replayer->sampler, &(struct path){.node = node},
                      &(struct arrival){0});
}

static void enter_missing_code(struct replayer *replayer, const struct flow_gap *gap)
{
    struct stack *stack = &replayer->state.stack;
    remember_stack(replayer);
    if (replayer->phase == PHASE_AWAY)
        come_back(replayer, &gap->place);
    else
        follow_arrive_unseen(replayer, &gap->place);
    if (gap->is_local) {
        stay_at(replayer, (struct departure){.next = gap->place, .moves_within_function = true});
        return;
    }
    stack_enter_missing_code(stack, &gap->place, gap->hides_more);
    stay_at(replayer, (struct departure){.how = LEFT_INTO_MISSING_CODE, .next = gap->place});
}

static void lose_stack(struct replayer *replayer, enum gap_reason reason)
{
    remember_stack(replayer);
    stack_lose(&replayer->state.stack);
    replayer->is_followed = false;
    move_call_log(replayer, NULL);
    stay_at(replayer, (struct departure){0});
    if (reason == GAP_LATE) /* what follows may well be earlier */
        replayer->state.clock.time_span = (struct flow_time){.time = NO_TIME};
}

static void step_gap(struct replayer *replayer, const struct step *step)
{
    const struct flow_slice *slice = &step->slice;
    const struct flow_gap *gap = &slice->gap;
    int64_t time = thread_state_time(&replayer->state);
    if (replayer->tracing)
        follow_end_trace(replayer);
    else
        time = MAX(time, slice->time);
    replayer->tracing = false;
    if (step->cpu != replayer->state.cpu || slice->view.comm != replayer->state.comm)
        remember_stack(replayer);
    set_origin(replayer, step->cpu, slice->view.comm);
    if (gap_is_in_unread_code(gap->reason) && !gap->is_anothers)
        enter_missing_code(replayer, gap);
    else if (gap_hides_calls(gap->reason))
        lose_stack(replayer, gap->reason);
    else if (replayer->phase != PHASE_AWAY)
        depart(replayer);
    sampler_gap(&replayer->sampler, gap, time);
}

static void step_fork(struct replayer *replayer, struct fork_stack *fork_stack)
{
    bool is_pending =
        replayer->phase == PHASE_IN_EXCEPTION ||
        (replayer->phase == PHASE_AWAY && replayer->departure.how == LEFT_BY_EXCEPTION);
    fork_stack->frames =
        stack_copy_for_child(&replayer->state.stack, is_pending ? &replayer->exception : NULL);
    fork_stack->is_ready = true;
}

static void step_inherit(struct replayer *replayer, const struct fork_stack *fork_stack)
{
    if (!fork_stack->frames)
        return;
    stack_inherit(&replayer->state.stack, fork_stack->frames);
    replayer->departure = (struct departure){.next.privileged = true};
}

static void step_stack_sample(struct replayer *replayer, struct unwound *sample)
{
    g_queue_push_tail(&replayer->stack_samples, sample);
    if (replayer->stack_samples.length > MAX_STACK_SAMPLES)
        unwound_release(g_queue_pop_head(&replayer->stack_samples));
}

static void step_end(struct replayer *replayer, bool freezes)
{
    move_call_log(replayer, NULL);
    drop_stack_samples(replayer, POSITION_NEVER);
    /* An observer's counts go by the graph's numbers. */
    if (!freezes || replayer->frozen || replayer->tracing || replayer->observers.observations)
        return;
    lose_stack(replayer, GAP_STOPPED);
    struct graph *graph = &replayer->graph;
    struct graph old = *graph;
    replayer->frozen = frozen_new(graph);
    graph_init(graph, old.budget, old.max_depth);
    graph->refusals = old.refusals;
    graph_clear(&old);
    replayer->cell = NULL;
    replayer->code = NULL;
}

bool replayer_step(struct replayer *replayer, struct step *step)
{
    if (replayer->frozen && step->type == STEP_EXECUTION) { /* late trace */
        frozen_add_to(replayer->frozen, &replayer->graph, false);
        g_clear_pointer(&replayer->frozen, frozen_free);
    }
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
        step_stack_sample(replayer, g_steal_pointer(&step->sample));
        break;
    case STEP_END:
        step_end(replayer, step->freezes);
        break;
    }
    return true;
}
