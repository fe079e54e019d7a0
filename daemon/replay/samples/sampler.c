#include "daemon/replay/samples/sampler.h"

#include "daemon/replay/stack/places.h"

/* Large enough to keep system calls rare, small enough to stay in the cache. */
enum {
    REPLY_SIZE = 192 * 1024,
    /* A job that has written this much gives way, however little flow it took. */
    TURN_SIZE = 2 << 20,
};

/* One subscriber's view of one thread. */
struct recipient {
    uint64_t id;
    struct subscriber *subscriber; /* only while attached */
    uint64_t last_sample;          /* a count of the thread's instructions, as is the next */
    uint64_t next_sample;
    uint64_t last_run_time;
    uint64_t skipped;
    bool takes_origin;
    /* The filter's verdict on the code that it last saw. */
    const struct dso *dso;
    const struct symbol *symbol;
    const struct function *function; /* if that had no symbol */
    bool takes_code;

    bool dropping;
    enum gap_reason drop_reason;
    uint64_t dropped;            /* and not yet reported */
    struct sample_counts counts; /* since the last batch */
    struct sample_writer writer;
};

#define FOR_EACH_RECIPIENT(recipient, sampler)                                                     \
    for (struct recipient *recipient = (struct recipient *)(sampler)->recipients->data,            \
                          *end = (recipient) ? (recipient) + (sampler)->recipients->len : NULL;    \
         (recipient) != end; (recipient)++)

void sampler_init(struct sampler *sampler, const struct thread_state *state)
{
    *sampler = (struct sampler){
        .state = state,
        .recipients = g_array_new(false, false, sizeof(struct recipient)),
        .origin = g_string_new(NULL),
    };
}

void sampler_clear(struct sampler *sampler)
{
    g_array_unref(sampler->recipients);
    g_string_free(sampler->origin, true);
    g_free(sampler->last_branches);
    g_free(sampler->chain);
}

static void report_drops(struct sampler *sampler, struct recipient *recipient)
{
    sample_begin_gap(&recipient->writer, sampler->origin, thread_state_time(sampler->state),
                     &(struct flow_gap){.reason = recipient->drop_reason}, recipient->dropped);
    sample_end(&recipient->writer);
    sampler->new_drop_gaps[recipient->drop_reason == GAP_SLOW_SUBSCRIBER]++;
    recipient->dropped = 0;
}

static void check_pace(struct sampler *sampler, struct recipient *recipient)
{
    const struct subscriber_set *subscriber_set = sampler->subscriber_set;
    bool behind = subscriber_is_behind(recipient->subscriber);
    bool is_waited_for = subscriber_is_waited_for(recipient->subscriber, subscriber_set->live);
    sampler->must_wait |= is_waited_for && subscriber_has_plenty(recipient->subscriber);
    recipient->dropping =
        !is_waited_for && (behind || subscriber_set->overloaded) && !subscriber_set->final;
    if (recipient->dropping && recipient->dropped == 0)
        recipient->drop_reason = behind ? GAP_SLOW_SUBSCRIBER : GAP_OVERLOAD;
    if (!recipient->dropping && recipient->dropped > 0)
        report_drops(sampler, recipient);
}

static void deliver(const struct sampler *sampler, struct recipient *recipient)
{
    struct batch batch = {recipient->subscriber, sampler->subscriber_set->sample_account,
                          .samples = recipient->counts.queued};
    batch.text = sample_writer_take(&recipient->writer, &batch.size);
    batch_send(batch, recipient->counts.matched, recipient->counts.dropped);
    recipient->counts = (struct sample_counts){0};
}

static struct recipient *find_recipient(const struct sampler *sampler, uint64_t id)
{
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        if (recipient->id == id)
            return recipient;
    }
    return NULL;
}

static struct recipient recipient_for(const struct sampler *sampler, struct subscriber *subscriber)
{
    const struct recipient *known = find_recipient(sampler, subscriber->id);
    if (known)
        return *known;
    const struct thread_state *state = sampler->state;
    return (struct recipient){
        .id = subscriber->id,
        .last_sample = state->instructions,
        .last_run_time = thread_clock_run_time(&state->clock, state->instructions),
        .takes_code = filter_takes_function(&subscriber->filter, NULL, NULL, NULL),
    };
}

static void size_last_branches(struct sampler *sampler, size_t wanted)
{
    if (wanted == 0) {
        g_clear_pointer(&sampler->last_branches, g_free);
        sampler->last_branch_count = 0;
        return;
    }
    size_t old_mask = sampler->last_branch_mask;
    if (sampler->last_branches && wanted <= old_mask)
        return;
    size_t size =
        (size_t)1 << g_bit_storage(wanted); /* one spare, for a branch that may not count */
    struct taken_branch *ring = g_new(struct taken_branch, size);
    size_t kept = sampler->last_branches ? MIN(sampler->last_branch_count, old_mask) : 0;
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
    FOR_EACH_RECIPIENT(recipient, sampler)
    sampler->next_sample = MIN(sampler->next_sample, recipient->next_sample);
}

static void schedule_sample(const struct sampler *sampler, struct recipient *recipient)
{
    const struct itrace *itrace = &recipient->subscriber->itrace;
    const struct thread_state *state = sampler->state;
    if (!itrace->period_is_time) {
        recipient->next_sample =
            itrace->period ? recipient->last_sample + itrace->period : UINT64_MAX;
        return;
    }
    uint64_t due = thread_clock_reach(&state->clock, recipient->last_run_time + itrace->period);
    recipient->next_sample =
        MAX(due, MAX(recipient->last_sample, state->clock.instructions_before) + 1);
}

void sampler_attach(struct sampler *sampler, const struct subscriber_set *subscriber_set)
{
    GArray *recipients =
        g_array_sized_new(false, false, sizeof(struct recipient), (guint)subscriber_set->count);
    uint32_t last_branches = 0;
    sampler->delivered = 0;
    sampler->wants_branches = sampler->wants_each_branch = sampler->wants_calls = false;
    sampler->must_wait = sampler->has_time_periods = false;
    for (size_t i = 0; i < subscriber_set->count; i++) {
        if (subscriber_set->subscribers[i]->observes != OBSERVES_NOTHING)
            continue;
        struct recipient recipient = recipient_for(sampler, subscriber_set->subscribers[i]);
        recipient.subscriber = subscriber_set->subscribers[i];
        recipient.writer.naming = &recipient.subscriber->naming;
        schedule_sample(sampler, &recipient);
        g_array_append_val(recipients, recipient);
        const struct itrace *itrace = &recipient.subscriber->itrace;
        sampler->wants_branches |= itrace->branches || itrace->last_branches;
        sampler->wants_each_branch |= itrace->branches;
        sampler->wants_calls |= recipient.subscriber->calls;
        sampler->has_time_periods |= itrace->period_is_time;
        last_branches = MAX(last_branches, itrace->last_branches);
    }
    g_array_unref(sampler->recipients);
    sampler->recipients = recipients;
    sampler->subscriber_set = subscriber_set;
    size_last_branches(sampler, last_branches);
    find_next_sample(sampler);
    sampler_update_origin(sampler);
    FOR_EACH_RECIPIENT(recipient, sampler)
    check_pace(sampler, recipient);
}

void sampler_detach(struct sampler *sampler)
{
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        deliver(sampler, recipient);
        recipient->subscriber = NULL;
    }
    sampler->subscriber_set = NULL;
}

bool sampler_owes_notice(const struct sampler *sampler)
{
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        if (recipient->dropped > 0)
            return true;
    }
    return false;
}

void sampler_pass_notices(struct sampler *sampler, struct sampler *successor)
{
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        struct recipient *kept = find_recipient(successor, recipient->id);
        struct recipient owed = {.id = recipient->id,
                                 .drop_reason = recipient->drop_reason,
                                 .dropped = recipient->dropped};
        if (kept && recipient->dropped > 0) {
            kept->drop_reason = recipient->drop_reason;
            kept->dropped += recipient->dropped;
        } else if (recipient->dropped > 0) {
            g_array_append_val(successor->recipients, owed);
        }
        recipient->dropped = 0;
    }
}

void sampler_update_origin(struct sampler *sampler)
{
    const struct thread_state *state = sampler->state;
    if (sampler->recipients->len == 0)
        return;
    sample_format_origin(sampler->origin, sampler->subscriber_set->capture, state->cpu,
                         state->thread, state->comm);
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        const struct filter *filter = &recipient->subscriber->filter;
        recipient->takes_origin = filter_takes_thread(filter, state->thread, state->comm) &&
                                  filter_takes_cpu(filter, state->cpu);
    }
}

static bool has_verdict(const struct recipient *recipient, const struct place *place)
{
    return place->dso == recipient->dso && place->symbol == recipient->symbol &&
           (place->symbol || !recipient->subscriber->filter.symbols ||
            (recipient->function &&
             place->offset - recipient->function->offset < recipient->function->size));
}

static bool takes_code(struct recipient *recipient, const struct place *place)
{
    const struct filter *filter = &recipient->subscriber->filter;
    if (filter_limits_code(filter) && !has_verdict(recipient, place)) {
        recipient->dso = place->dso;
        recipient->symbol = place->symbol;
        recipient->function = filter->symbols && !place->symbol ? place_function(place) : NULL;
        recipient->takes_code =
            filter_takes_function(filter, place->dso, place->symbol, recipient->function);
    }
    return recipient->takes_code;
}

/* Whether to write a sample that is wanted but for its time. If it is dropped, counts it. */
static bool admit(struct recipient *recipient, int64_t time)
{
    if (!filter_takes_time(&recipient->subscriber->filter, time))
        return false;
    recipient->dropped += recipient->dropping;
    recipient->counts.matched++;
    recipient->counts.dropped += recipient->dropping;
    return !recipient->dropping;
}

static bool is_skipped(struct recipient *recipient, int64_t time)
{
    if (recipient->skipped == recipient->subscriber->itrace.skip ||
        !filter_takes_time(&recipient->subscriber->filter, time))
        return false;
    recipient->skipped++;
    return true;
}

static void end_sample(struct sampler *sampler, struct recipient *recipient)
{
    if (recipient->subscriber->calls)
        sample_add_track(&recipient->writer, sampler->subscriber_set->track);
    sample_end(&recipient->writer);
    recipient->counts.queued++;
    if (recipient->writer.size >= REPLY_SIZE) {
        sampler->delivered += recipient->writer.size;
        sampler->must_wait |= sampler->delivered >= TURN_SIZE;
        deliver(sampler, recipient);
        check_pace(sampler, recipient);
    }
}

static void add_callchain_and_branches(struct sampler *sampler, struct recipient *recipient,
                                       const struct place *place)
{
    const struct itrace *itrace = &recipient->subscriber->itrace;
    if (itrace->callchain) {
        uint32_t limit = MIN(itrace->callchain, stack_depth(&sampler->state->stack) + 1);
        if (limit > sampler->chain_capacity) {
            sampler->chain_capacity = 2 * limit;
            sampler->chain = g_renew(struct place, sampler->chain, sampler->chain_capacity);
        }
        bool rooted = false;
        sampler->chain[0] = *place;
        uint32_t count =
            stack_unwind(&sampler->state->stack, sampler->chain + 1, limit - 1, &rooted);
        sample_add_callchain(&recipient->writer, sampler->chain, count + 1, rooted);
    }
    if (itrace->last_branches)
        sample_add_branches(&recipient->writer, sampler->last_branches, sampler->last_branch_mask,
                            sampler->last_branch_count,
                            MIN(sampler->last_branch_count, itrace->last_branches));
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
    if (sampler->last_branches && !(flags & (BRANCH_FLAG_TRACE_BEGIN | BRANCH_FLAG_TRACE_END)))
        sampler->last_branches[sampler->last_branch_count++ & sampler->last_branch_mask] =
            (struct taken_branch){from->ip, to->ip};
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        if (!takes_branch(&recipient->subscriber->itrace, flags) || !recipient->takes_origin ||
            !takes_code(recipient, from))
            continue;
        int64_t time = thread_state_time(sampler->state);
        if (is_skipped(recipient, time) || !admit(recipient, time))
            continue;
        sample_begin_branch(&recipient->writer, sampler->origin, time, from, to, flags);
        add_callchain_and_branches(sampler, recipient, from);
        end_sample(sampler, recipient);
    }
}

void sampler_block_branch(struct sampler *sampler, const struct flow_code *from_code,
                          const struct block *from, const struct flow_code *to_code,
                          const struct block *to)
{
    struct place source = flow_block_last(from_code, from);
    struct place target = flow_place(to_code, to->symbol, to->offset, to->mode);
    sampler_branch(sampler, &source, &target, sampler_branch_flags(from, to->after_syscall));
}

static void sample_instruction(struct sampler *sampler, struct recipient *recipient,
                               const struct place *place, uint64_t instructions, uint64_t period)
{
    if (!recipient->takes_origin || !takes_code(recipient, place))
        return;
    int64_t time = thread_clock_read(&sampler->state->clock, instructions);
    if (is_skipped(recipient, time) || !admit(recipient, time))
        return;
    sample_begin_instruction(&recipient->writer, sampler->origin, time, place, period);
    add_callchain_and_branches(sampler, recipient, place);
    end_sample(sampler, recipient);
}

static void sample_period(struct sampler *sampler, struct recipient *recipient,
                          const struct place *place, uint64_t instructions)
{
    sample_instruction(sampler, recipient, place, instructions,
                       instructions - recipient->last_sample);
    recipient->last_sample = instructions;
    uint64_t run_time = thread_clock_run_time(&sampler->state->clock, instructions);
    uint64_t period = recipient->subscriber->itrace.period;
    /* Estimates are rounded, so the clock may read a little short of when the sample was due. */
    uint64_t periods = (run_time + 1 - MIN(run_time, recipient->last_run_time)) / period;
    recipient->last_run_time += periods * period;
    schedule_sample(sampler, recipient);
}

void sampler_retime(struct sampler *sampler)
{
    if (!sampler->has_time_periods)
        return;
    FOR_EACH_RECIPIENT(recipient, sampler)
    schedule_sample(sampler, recipient);
    find_next_sample(sampler);
}

void sampler_block(struct sampler *sampler, const struct flow_code *code, const struct block *block)
{
    uint64_t after = sampler->state->instructions;
    uint64_t first = after - block->instructions + 1;
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        while (recipient->next_sample <= after) {
            uint64_t sampled = MAX(recipient->next_sample, first);
            struct place place = flow_block_instruction(code, block, (uint32_t)(sampled - first));
            sample_period(sampler, recipient, &place, sampled);
        }
    }
    find_next_sample(sampler);
}

void sampler_flush_period(struct sampler *sampler, const struct place *last)
{
    uint64_t now = sampler->state->instructions;
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        const struct itrace *itrace = &recipient->subscriber->itrace;
        if (itrace->period && itrace->last_branches && now > recipient->last_sample)
            sample_period(sampler, recipient, last, now);
    }
    find_next_sample(sampler);
}

void sampler_call(struct sampler *sampler, const struct call_record *record)
{
    int64_t time = thread_state_time(sampler->state);
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        const struct filter *filter = &recipient->subscriber->filter;
        /* A call passes a filter of time if any of it does. */
        int64_t nearest = CLAMP(filter->time_from, record->entry_time, time);
        if (!recipient->subscriber->calls || !recipient->takes_origin ||
            !takes_code(recipient, &record->place) || !admit(recipient, nearest))
            continue;
        sample_begin_call(&recipient->writer, sampler->origin, time, record);
        end_sample(sampler, recipient);
    }
}

void sampler_gap(struct sampler *sampler, const struct flow_gap *gap, int64_t time)
{
    sampler->last_branch_count = 0;
    FOR_EACH_RECIPIENT(recipient, sampler)
    {
        if (!recipient->takes_origin || !admit(recipient, time))
            continue;
        sample_begin_gap(&recipient->writer, sampler->origin, time, gap, 0);
        end_sample(sampler, recipient);
    }
}
