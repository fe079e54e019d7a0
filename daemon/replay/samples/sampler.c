#include "daemon/replay/samples/sampler.h"

#include "daemon/replay/graph/label_filter.h"
#include "daemon/replay/samples/verdicts.h"
#include "daemon/replay/stack/places.h"

/* What is kept about this thread for one consumer. */
struct sink_state {
    uint64_t id;
    /* These two are NULL unless it is attached. */
    struct sink *sink;
    const struct sink_request *request;

    uint64_t last_sample; /* these two are counts of the thread's instructions */
    uint64_t next_sample;
    uint64_t last_run_time; /* when the last sample was due, if the period is a time */
    uint64_t skipped;
    struct verdicts verdicts;

    uint64_t unreported_drops;
    enum gap_reason drop_reason; /* of the first of those */
};

#define FOR_EACH_SINK_STATE(sink_state, sampler)                                                   \
    for (struct sink_state *sink_state = (struct sink_state *)(sampler)->sink_states->data,        \
                           *end = (sink_state) ? (sink_state) + (sampler)->sink_states->len        \
                                               : NULL;                                             \
         (sink_state) != end; (sink_state)++)

void sampler_init(struct sampler *sampler, const struct thread_state *state,
                  const struct tree *tree, const uint32_t *node)
{
    *sampler = (struct sampler){
        .state = state,
        .tree = tree,
        .node = node,
        .sink_states = g_array_new(false, false, sizeof(struct sink_state)),
    };
}

void sampler_forget_contexts(struct sampler *sampler)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        verdicts_forget_contexts(&sink_state->verdicts);
    }
}

void sampler_clear(struct sampler *sampler)
{
    sampler_forget_contexts(sampler);
    g_array_unref(sampler->sink_states);

    g_free(sampler->last_branches);
    g_free(sampler->chain);
}

static inline void put(struct sampler *sampler, const struct sink_state *sink_state,
                       const struct record *record)
{
    sink_state->sink->put(sink_state->sink, record);
    sampler->must_pause |= sink_state->sink->wants_pause;
}

static void put_gap(struct sampler *sampler, const struct sink_state *sink_state, int64_t time,
                    const struct place *place, const struct gap_record *gap)
{
    put(sampler, sink_state,
        &(struct record){RECORD_GAP, time, &sampler->state->origin, place, .gap = gap});
}

static void report_drops(struct sampler *sampler, struct sink_state *sink_state)
{
    struct gap_record gap = {sink_state->drop_reason, .dropped = sink_state->unreported_drops};
    put_gap(sampler, sink_state, thread_state_time(sampler->state), &(struct place){0}, &gap);
    if (gap.reason == GAP_SLOW_SUBSCRIBER)
        sampler->slow_subscriber_gaps++;
    else
        sampler->overload_gaps++;
    sink_state->unreported_drops = 0;
}

static struct sink_state *find_sink_state(const struct sampler *sampler, uint64_t id)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->id == id)
            return sink_state;
    }
    return NULL;
}

/* Sets the period going as it would be, after these instructions, had it run from the start. */
static void join_period(const struct sampler *sampler, struct sink_state *sink_state,
                        const struct itrace *itrace, uint64_t instructions)
{
    const struct thread_state *state = sampler->state;
    uint64_t period = MAX(itrace->period, 1);
    uint64_t run_time = thread_clock_run_time(&state->clock, instructions);
    uint64_t start = itrace->last_branches ? state->instructions_at_trace_end : 0;
    sink_state->last_run_time = run_time - run_time % period;
    sink_state->last_sample =
        instructions - (itrace->period_is_time ? 0 : (instructions - start) % period);
}

/* Takes what was kept for the consumer, or else makes a new start. */
static struct sink_state sink_state_for(const struct sampler *sampler,
                                        const struct sink_request *request)
{
    struct sink_state *known = find_sink_state(sampler, request->id);
    if (known) {
        struct sink_state kept = *known;
        known->verdicts.is_inside = NULL;
        return kept;
    }

    const struct thread_state *state = sampler->state;
    struct sink_state fresh = {
        .id = request->id,
        .last_sample = state->instructions,
        .last_run_time = thread_clock_run_time(&state->clock, state->instructions),
        .verdicts = verdicts_new(&request->filter, sampler->scope),
    };
    if (sampler->scope)
        join_period(sampler, &fresh, &request->itrace, state->instructions);
    return fresh;
}

/* Makes the ring hold at least this many, and keeps the branches that have been wanted so far. */
static void size_last_branches(struct sampler *sampler, size_t wanted)
{
    if (wanted == 0) {
        g_clear_pointer(&sampler->last_branches, g_free);
        sampler->last_branch_count = 0;
        return;
    }
    size_t old_mask = sampler->last_branch_mask;
    size_t old_most = sampler->most_last_branches;
    if (sampler->last_branches && wanted <= old_most)
        return;
    /* One entry is spare, because step_records.c also writes a branch that is not taken. */
    size_t size = (size_t)1 << g_bit_storage(wanted);
    struct taken_branch *ring = g_new(struct taken_branch, size);
    size_t kept = sampler->last_branches ? MIN(sampler->last_branch_count, old_most) : 0;
    for (size_t i = 0; i < kept; i++)
        ring[i] = sampler->last_branches[(sampler->last_branch_count - kept + i) & old_mask];
    g_free(sampler->last_branches);
    sampler->last_branches = ring;
    sampler->last_branch_mask = size - 1;
    sampler->last_branch_count = kept;
}

static void find_next_sample(struct sampler *sampler)
{
    sampler->next_sample = UINT64_MAX;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        sampler->next_sample = MIN(sampler->next_sample, sink_state->next_sample);
    }
}

static void schedule_sample(const struct sampler *sampler, struct sink_state *sink_state)
{
    const struct itrace *itrace = &sink_state->request->itrace;
    const struct thread_state *state = sampler->state;
    if (sampler->is_before_scope) {
        sink_state->next_sample = UINT64_MAX;
        return;
    }
    if (!itrace->period_is_time) {
        sink_state->next_sample =
            itrace->period ? sink_state->last_sample + itrace->period : UINT64_MAX;
        return;
    }
    uint64_t due = thread_clock_reach(&state->clock, sink_state->last_run_time + itrace->period);
    sink_state->next_sample =
        MAX(due, MAX(sink_state->last_sample, state->clock.instructions_before) + 1);
}

/* Branches and calls are not looked at one by one while the filters would drop them all. */
static void choose_records(struct sampler *sampler)
{
    const struct clock_span *span = &sampler->state->clock.time_span;
    bool counts_time = sampler->has_time_periods && !sampler->is_before_scope;
    sampler->wants_each_branch = sampler->wants_new_calls = false;
    sampler->next_time = counts_time ? INT64_MIN : POSITION_NEVER;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        const struct sink_request *request = sink_state->request;
        if (!(request->itrace.branches || request->calls) || !sink_state->verdicts.takes_origin ||
            span->time > sink_state->verdicts.time_to)
            continue;
        if (span->time + span->span < sink_state->verdicts.time_from) {
            sampler->next_time = MIN(sampler->next_time, sink_state->verdicts.time_from);
            continue;
        }
        sampler->wants_each_branch |= request->itrace.branches;
        sampler->wants_new_calls |= request->calls;
    }
}

void sampler_attach(struct sampler *sampler, struct sink *const *sinks, size_t count)
{
    GArray *sink_states = g_array_sized_new(false, false, sizeof(struct sink_state), (guint)count);
    uint32_t last_branches = 0;
    sampler->wants_branches = sampler->wants_calls = sampler->wants_entries = false;
    sampler->wants_call_chains = false;
    sampler->entry_watchers = 0;
    sampler->shortest_call = INT64_MAX;
    sampler->must_pause = sampler->has_time_periods = sampler->has_time_limits = false;
    for (size_t i = 0; i < count; i++) {
        const struct sink_request *request = sinks[i]->request;
        struct sink_state sink_state = sink_state_for(sampler, request);
        sink_state.sink = sinks[i];
        sink_state.request = request;
        schedule_sample(sampler, &sink_state);
        g_array_append_val(sink_states, sink_state);
        sampler->must_pause |= sinks[i]->wants_pause;
        sampler->entry_watchers += request->entries ? shared_set_mix(request->id, request->id) : 0;
        if (!filter_takes_ids(&request->filter, sampler->state->origin.thread))
            continue;
        sampler->wants_branches |= request->itrace.branches || request->itrace.last_branches;
        sampler->wants_calls |= request->calls;
        sampler->wants_call_chains |= request->call_chains;
        sampler->wants_entries |= request->entries != NULL;
        if (request->calls)
            sampler->shortest_call =
                MIN(sampler->shortest_call, request->shortest_call ?: INT64_MIN);
        sampler->has_time_limits |= sink_state.verdicts.limits_time;
        sampler->has_time_periods |= request->itrace.period_is_time;
        last_branches = MAX(last_branches, request->itrace.last_branches);
    }
    sampler_forget_contexts(sampler);
    g_array_unref(sampler->sink_states);
    sampler->sink_states = sink_states;
    size_last_branches(sampler, last_branches);
    sampler->most_last_branches = last_branches;
    find_next_sample(sampler);
    sampler_update_origin(sampler);
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->unreported_drops > 0 && !sink_state->sink->is_dropping)
            report_drops(sampler, sink_state);
    }
}

void sampler_detach(struct sampler *sampler)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        sink_state->sink = NULL;
        sink_state->request = NULL;
    }
}

bool sampler_has_unreported_drops(const struct sampler *sampler)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->unreported_drops > 0)
            return true;
    }
    return false;
}

void sampler_hand_over_drops(struct sampler *sampler, struct sampler *successor)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->unreported_drops == 0)
            continue;
        if (!find_sink_state(successor, sink_state->id))
            g_array_append_vals(successor->sink_states, &(struct sink_state){.id = sink_state->id},
                                1);
        struct sink_state *kept = find_sink_state(successor, sink_state->id);
        kept->drop_reason = sink_state->drop_reason;
        kept->unreported_drops += sink_state->unreported_drops;
        sink_state->unreported_drops = 0;
    }
}

void sampler_begin_scope(struct sampler *sampler, uint64_t instructions)
{
    sampler->is_before_scope = false;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        join_period(sampler, sink_state, &sink_state->request->itrace, instructions);
        schedule_sample(sampler, sink_state);
    }
    find_next_sample(sampler);
    choose_records(sampler);
}

void sampler_update_origin(struct sampler *sampler)
{
    const struct record_origin *origin = &sampler->state->origin;
    sampler->takes_calls_now = false;
    sampler->filter_changes++;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        verdicts_update_origin(&sink_state->verdicts, &sink_state->request->filter, origin);
        sampler->takes_calls_now |= sink_state->verdicts.takes_origin && sink_state->request->calls;
    }
    choose_records(sampler);
}

static inline bool takes_code(struct sink_state *sink_state, const struct place *place)
{
    return verdicts_take_code(&sink_state->verdicts, &sink_state->request->filter, place);
}

static inline bool takes_context(const struct sampler *sampler, struct sink_state *sink_state,
                                 uint32_t node)
{
    return verdicts_take_context(&sink_state->verdicts, &sink_state->request->filter, sampler->tree,
                                 node);
}

/*
 * Applies the filter's times, and returns whether to make the record. If the sink is dropping
 * records, it counts this one instead.
 */
static inline bool admit(struct sink_state *sink_state, int64_t time)
{
    struct sink *sink = sink_state->sink;
    if (!verdicts_take_time(&sink_state->verdicts, time))
        return false;
    if (!sink->is_dropping)
        return true;
    if (sink_state->unreported_drops++ == 0)
        sink_state->drop_reason = sink->drop_reason;
    sink->dropped++;
    return false;
}

/* Whether this is one of the first samples, which itrace's `s` leaves out. If so, counts it. */
static bool is_skipped(struct sink_state *sink_state, int64_t time)
{
    if (sink_state->skipped == sink_state->request->itrace.skip ||
        !verdicts_take_time(&sink_state->verdicts, time))
        return false;
    sink_state->skipped++;
    return true;
}

/* The result is valid until the next call. */
static struct callchain make_callchain(struct sampler *sampler, const struct place *place,
                                       uint32_t limit)
{
    const struct stack *stack = &sampler->state->stack;
    limit = MIN(limit, stack_depth(stack) + 1);
    if (limit > sampler->chain_capacity) {
        sampler->chain_capacity = 2 * limit;
        sampler->chain = g_renew(struct place, sampler->chain, sampler->chain_capacity);
    }
    struct callchain chain = {.places = sampler->chain};
    sampler->chain[0] = *place;
    chain.count = 1 + stack_unwind(stack, sampler->chain + 1, limit - 1, &chain.rooted);
    return chain;
}

/* Puts an instruction or a branch, with the callchain and the last branches if they are wanted. */
static inline void put_sample(struct sampler *sampler, const struct sink_state *sink_state,
                              struct record *record)
{
    const struct itrace *itrace = &sink_state->request->itrace;
    struct callchain chain;
    struct last_branches last;
    if (itrace->callchain) {
        chain = make_callchain(sampler, record->place, itrace->callchain);
        record->callchain = &chain;
    }
    if (itrace->last_branches) {
        last = (struct last_branches){sampler->last_branches, sampler->last_branch_mask,
                                      sampler->last_branch_count,
                                      MIN(sampler->last_branch_count, itrace->last_branches)};
        record->last_branches = &last;
    }
    put(sampler, sink_state, record);
    /* The record must not keep pointers to this function's locals. */
    record->callchain = NULL;
    record->last_branches = NULL;
}

static bool takes_branch(const struct itrace *itrace, unsigned flags)
{
    unsigned wanted =
        (itrace->calls ? BRANCH_FLAG_CALL : 0) | (itrace->returns ? BRANCH_FLAG_RETURN : 0);
    return itrace->branches &&
           (!wanted || flags & (wanted | BRANCH_FLAG_TRACE_BEGIN | BRANCH_FLAG_TRACE_END));
}

void sampler_branch(struct sampler *sampler, const struct place *from, const struct place *to,
                    unsigned flags)
{
    if (sampler->last_branches && !sampler->is_before_scope &&
        !(flags & (BRANCH_FLAG_TRACE_BEGIN | BRANCH_FLAG_TRACE_END)))
        sampler->last_branches[sampler->last_branch_count++ & sampler->last_branch_mask] =
            (struct taken_branch){from->ip, to->ip};
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (!takes_branch(&sink_state->request->itrace, flags) ||
            !takes_context(sampler, sink_state, *sampler->node) || !takes_code(sink_state, from))
            continue;
        int64_t time = thread_state_time(sampler->state);
        if (is_skipped(sink_state, time) || !admit(sink_state, time))
            continue;
        put_sample(sampler, sink_state,
                   &(struct record){RECORD_BRANCH, time, &sampler->state->origin, from,
                                    .branch = {to, flags}});
    }
}

void sampler_block_branch(struct sampler *sampler, const struct flow_code *code,
                          const struct block *from, const struct block *to)
{
    struct place source = flow_block_last(code, from);
    struct place target = flow_place(code, to->symbol, to->offset, to->mode);
    sampler_branch(sampler, &source, &target, sampler_branch_flags(from, to->after_syscall));
}

static void sample_instruction(struct sampler *sampler, struct sink_state *sink_state,
                               const struct place *place, uint64_t instructions, uint64_t period)
{
    if (!takes_context(sampler, sink_state, *sampler->node) || !takes_code(sink_state, place))
        return;
    int64_t time = thread_clock_read(&sampler->state->clock, instructions);
    if (is_skipped(sink_state, time) || !admit(sink_state, time))
        return;
    put_sample(sampler, sink_state,
               &(struct record){RECORD_INSTRUCTION, time, &sampler->state->origin, place,
                                .period = period});
}

static void sample_period(struct sampler *sampler, struct sink_state *sink_state,
                          const struct place *place, uint64_t instructions)
{
    sample_instruction(sampler, sink_state, place, instructions,
                       instructions - sink_state->last_sample);
    sink_state->last_sample = instructions;
    uint64_t run_time = thread_clock_run_time(&sampler->state->clock, instructions);
    uint64_t period = sink_state->request->itrace.period;
    /* Estimates are rounded, so the clock may read a little short of when the sample was due. */
    uint64_t periods = (run_time + 1 - MIN(run_time, sink_state->last_run_time)) / period;
    sink_state->last_run_time += periods * period;
    schedule_sample(sampler, sink_state);
}

void sampler_update_time(struct sampler *sampler)
{
    if (sampler->has_time_limits)
        choose_records(sampler);
    if (!sampler->has_time_periods)
        return;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        schedule_sample(sampler, sink_state);
    }
    find_next_sample(sampler);
}

void sampler_block(struct sampler *sampler, const struct flow_code *code, const struct block *block)
{
    uint64_t after = sampler->state->instructions;
    uint64_t first = after - block->instructions + 1;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        while (sink_state->next_sample <= after) {
            uint64_t sampled = MAX(sink_state->next_sample, first);
            struct place place = flow_block_instruction(code, block, (uint32_t)(sampled - first));
            sample_period(sampler, sink_state, &place, sampled);
        }
    }
    find_next_sample(sampler);
}

void sampler_flush_period(struct sampler *sampler, const struct place *last)
{
    uint64_t now = sampler->state->instructions;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        const struct itrace *itrace = &sink_state->request->itrace;
        if (itrace->period && itrace->last_branches && now > sink_state->last_sample &&
            !sampler->is_before_scope)
            sample_period(sampler, sink_state, last, now);
    }
    find_next_sample(sampler);
}

bool sampler_takes_calls_of(struct sampler *sampler, const struct place *place)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->request->calls && sink_state->verdicts.takes_origin &&
            takes_code(sink_state, place))
            return true;
    }
    return false;
}

bool sampler_wants_call_chain(const struct sampler *sampler, int64_t duration)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->request->call_chains && duration >= sink_state->sink->shortest_with_chain)
            return true;
    }
    return false;
}

void sampler_call(struct sampler *sampler, uint32_t node, const struct place *place,
                  const struct call_record *call, const struct callchain *chain)
{
    int64_t time = thread_state_time(sampler->state);
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        const struct sink_request *request = sink_state->request;
        /* A call passes the filter's times if any part of it lies within them. */
        int64_t nearest = CLAMP(sink_state->verdicts.time_from, call->entry_time, time);
        bool is_too_short = request->shortest_call > MAX(time - call->entry_time, 0);
        if (!request->calls || is_too_short || !takes_context(sampler, sink_state, node) ||
            !takes_code(sink_state, place) || !admit(sink_state, nearest))
            continue;
        put(sampler, sink_state,
            &(struct record){RECORD_CALL, time, &sampler->state->origin, place, .call = call,
                             .is_timed = sampler->state->clock.time_span.is_measured &&
                                         call->entry_time != NO_TIME,
                             .callchain = request->call_chains ? chain : NULL});
    }
}

void sampler_gap(struct sampler *sampler, const struct flow_gap *gap, int64_t time)
{
    sampler->last_branch_count = 0;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (!sink_state->verdicts.takes_origin || !admit(sink_state, time))
            continue;
        put_gap(sampler, sink_state, time, &gap->place,
                &(struct gap_record){gap->reason, gap->bytes, 0});
    }
}

void sampler_wait(struct sampler *sampler, int64_t time, uint64_t off_cpu)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        int64_t nearest = CLAMP(sink_state->verdicts.time_from, time - (int64_t)off_cpu, time);
        if (sink_state->request->waits && takes_context(sampler, sink_state, *sampler->node) &&
            admit(sink_state, nearest))
            put(sampler, sink_state,
                &(struct record){RECORD_WAIT, time, &sampler->state->origin, &(struct place){0},
                                 .off_cpu = off_cpu});
    }
}

bool sampler_watches_entries(const struct sampler *sampler, const struct label *function)
{
    _Atomic uint64_t *cached = &((struct label *)function)->entry_verdict;
    uint64_t verdict = atomic_load_explicit(cached, memory_order_relaxed);
    if (verdict >> 1 == sampler->entry_watchers >> 1)
        return verdict & 1;

    bool is_watched = false;
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        const struct filter *entries = sink_state->request->entries;
        is_watched |= entries && label_is_taken(function, entries);
    }
    atomic_store_explicit(cached, sampler->entry_watchers >> 1 << 1 | is_watched,
                          memory_order_relaxed);
    return is_watched;
}

void sampler_entry(struct sampler *sampler, const struct place *place,
                   const struct place *jumped_from)
{
    int64_t time = thread_state_time(sampler->state);
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        const struct filter *entries = sink_state->request->entries;
        if (entries && takes_context(sampler, sink_state, *sampler->node) &&
            filter_takes_place(entries, place) && admit(sink_state, time))
            put(sampler, sink_state,
                &(struct record){RECORD_ENTRY, time, &sampler->state->origin, place,
                                 .jumped_from = jumped_from});
    }
}

void sampler_crash(struct sampler *sampler, const struct place *place, int64_t time)
{
    FOR_EACH_SINK_STATE(sink_state, sampler) {
        if (sink_state->request->crashes && sink_state->verdicts.takes_origin &&
            admit(sink_state, time))
            put(sampler, sink_state,
                &(struct record){RECORD_CRASH, time, &sampler->state->origin, .place = place});
    }
}
