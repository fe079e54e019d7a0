/* Replays a random thread in one of several manners, and gives all that came of it as text. */
#pragma once

#include "daemon/replay/replayer.h"
#include "tests/unit/profile_sums.h"
#include "tests/unit/random_thread.h"
#include "tests/unit/replay_switch.h"

/* What someone wants of a replay. */
struct wishes {
    const char *itrace; /* or NULL */
    bool calls;
    int64_t shortest_call;
    bool waits;
    bool entries;     /* of the library's functions */
    bool is_inside;   /* the records must be from within calls of the library's */
    bool joins_late;  /* the sink comes half way, and until then the calls are only kept */
    bool limits_time; /* of those records */
    bool limits_code; /* they must be in the library, and on CPU 1 */
    bool has_scope;
    bool limits_memory; /* on the fast path, so that its cold contexts are merged */
};

/* How it is done, which must make no difference. */
struct manner {
    bool has_long_runs;
    bool is_fast;
    bool is_interrupted; /* by pauses, queries and freezing */
};

struct collector {
    struct sink sink;
    GString *text;
    GRand *pauses; /* or NULL */
};

static inline void describe_places(GString *text, const struct place *places, size_t count,
                                   bool rooted)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = shared_set_mix(hash + places[i].is_return_address, places[i].ip);
    g_string_append_printf(text, " %zu frames %" PRIx64 "%s", count, hash, rooted ? " rooted" : "");
}

static inline void describe_call(GString *text, const struct call_record *call)
{
    g_string_append_printf(text,
                           " site %" PRIx64 " depth %u since %" PRId64 " after %" PRIu64
                           " took %" PRIu64 " and %" PRIu64 " off %" PRIu64 " flags %d%d%d%d%d",
                           call->site, call->depth, call->entry_time, call->first_instruction,
                           call->instructions, call->taken_branches, call->off_cpu, call->call_seen,
                           call->return_seen, call->jumped, call->entry_measured,
                           call->exit_measured);
}

static inline void collect(struct sink *sink, const struct record *record)
{
    struct collector *collector = (struct collector *)sink;
    GString *text = collector->text;
    g_string_append_printf(text, "\n%" PRId64 " type %d at %" PRIx64, record->time, record->type,
                           record->place->ip);
    if (record->type == RECORD_INSTRUCTION)
        g_string_append_printf(text, " period %" PRIu64, record->period);
    else if (record->type == RECORD_BRANCH)
        g_string_append_printf(text, " to %" PRIx64 " flags %x", record->branch.target->ip,
                               record->branch.flags);
    else if (record->type == RECORD_CALL)
        describe_call(text, record->call);
    else if (record->type == RECORD_WAIT)
        g_string_append_printf(text, " off %" PRIu64, record->off_cpu);
    else if (record->type == RECORD_ENTRY && record->jumped_from)
        g_string_append_printf(text, " from %" PRIx64, record->jumped_from->ip);
    if (record->callchain)
        describe_places(text, record->callchain->places, record->callchain->count,
                        record->callchain->rooted);
    for (size_t i = 0; record->last_branches && i < record->last_branches->count; i++) {
        struct taken_branch branch = last_branches_at(record->last_branches, i);
        g_string_append_printf(text, " %" PRIx64 ">%" PRIx64, branch.from, branch.to);
    }
    sink->wants_pause |= collector->pauses && g_rand_int_range(collector->pauses, 0, 10) == 0;
}

static inline void ignore(struct sink *sink G_GNUC_UNUSED,
                          const struct record *record G_GNUC_UNUSED)
{
}

/* One history, and what is wanted of it. */
struct trial {
    guint32 seed;
    struct wishes wishes;
    GArray *history;
    uint32_t max_depth;
    struct sink_request request;
    struct filter scope;
    struct filter entries;
};

/* Often it is just that of a timestamp. */
static inline int64_t random_time(const GArray *history, GRand *random)
{
    int64_t time = g_array_index(history, struct happening, g_rand_int(random) % history->len).time;
    return time + (g_rand_boolean(random) ? g_rand_int_range(random, -1, 2)
                                          : g_rand_int_range(random, 0, 1000));
}

static inline void limit_time(struct filter *filter, const GArray *history, GRand *random)
{
    int64_t one = random_time(history, random);
    int64_t other = random_time(history, random);
    filter->limits_time = true;
    filter->time_from = MIN(one, other);
    filter->time_to = MAX(one, other);
}

static inline GHashTable *only_cpu_1(void)
{
    GHashTable *cpus = g_hash_table_new(NULL, NULL);
    g_hash_table_add(cpus, GINT_TO_POINTER(1));
    return cpus;
}

static inline GHashTable *only_the_library(void)
{
    GHashTable *dsos = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(dsos, (char *)library.path.text);
    return dsos;
}

static inline void trial_init(struct trial *trial, guint32 seed, struct wishes wishes)
{
    static const int stamp_odds[] = {2, 10, 200, 3, 0};
    static const int upset_odds[] = {30, 300, 2000};
    static const int depths[] = {2, 5, 30, 600};
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct history_shape shape = {
        .blocks = 3000,
        .stamp_odds = stamp_odds[seed % G_N_ELEMENTS(stamp_odds)],
        .stall_odds = g_rand_int_range(random, 0, 3) * 20,
        .upset_odds = upset_odds[seed % G_N_ELEMENTS(upset_odds)],
        .depth = depths[seed % G_N_ELEMENTS(depths)],
    };
    if (wishes.limits_memory)
        shape = (struct history_shape){12000, shape.stamp_odds, .upset_odds = 40, .depth = 30};
    *trial = (struct trial){seed,
                            wishes,
                            random_history(seed, shape),
                            g_rand_int_range(random, 0, 3) > 0 ? 1024 : 8 << seed % 3,
                            .request = {.id = 1,
                                        .calls = wishes.calls,
                                        .shortest_call = wishes.shortest_call,
                                        .waits = wishes.waits},
                            .entries.dsos = only_the_library()};
    g_assert_true(!wishes.itrace || itrace_parse(wishes.itrace, &trial->request.itrace, NULL));
    if (wishes.limits_time)
        limit_time(&trial->request.filter, trial->history, random);
    if (wishes.limits_code) {
        trial->request.filter.cpus = only_cpu_1();
        trial->request.filter.dsos = only_the_library();
    }
    if (wishes.is_inside) {
        trial->request.filter.inside = g_new0(struct filter, 1);
        trial->request.filter.inside->dsos = only_the_library();
    }
    if (wishes.entries)
        trial->request.entries = &trial->entries;
    if (seed % 7 != 6)
        limit_time(&trial->scope, trial->history, random);
    if (seed % 7 >= 5)
        trial->scope.cpus = only_cpu_1();
}

static inline void trial_clear(struct trial *trial)
{
    filter_clear(&trial->request.filter);
    filter_clear(&trial->scope);
    filter_clear(&trial->entries);
    g_array_unref(trial->history);
}

static inline void describe_saved_stack(GString *text, const struct saved_stack *saved)
{
    g_string_append_printf(text, "\nstack %" PRId64, saved->time);
    if (saved->chain)
        describe_places(text, (const struct place *)saved->chain->data, saved->chain->len,
                        saved->rooted);
}

static inline void describe_stack(GString *text, const struct replayer *replayer)
{
    struct saved_stack saved = replayer_copy_stack(replayer);
    describe_saved_stack(text, &saved);
    saved_stack_clear(&saved);
}

static inline void describe_profile(GString *text, const struct trial *trial,
                                    struct replayer *replayer)
{
    struct profile_sums sums =
        profile_sums_new(trial->wishes.limits_memory ? BY_FUNCTION : BY_NODE);
    struct thread_profile *profile = replayer_copy_profile(replayer, true);
    profile_sums_add_edges(&sums, profile);
    profile_sums_add(&sums, profile);
    profile_sums_finish(&sums, text);
}

static inline void take_step(struct replayer *replayer, const struct replay_consumers *consumers,
                             struct step step, GRand *interruptions)
{
    for (bool is_done = false; !is_done;) {
        for (size_t i = 0; i < consumers->sink_count; i++)
            consumers->sinks[i]->wants_pause = false;
        replayer_attach(replayer, consumers);
        is_done = replayer_step(replayer, &step);
        replayer_detach(replayer);
        if (interruptions && g_rand_boolean(interruptions))
            replayer_freeze(replayer);
        if (interruptions && g_rand_int_range(interruptions, 0, 20) == 0)
            thread_profile_free(replayer_copy_profile(replayer, false));
    }
    g_clear_pointer(&step.sample, unwound_release);
}

static inline void describe_results(GString *text, const struct trial *trial,
                                    struct replayer *replayer)
{
    describe_profile(text, trial, replayer);
    if (!trial->wishes.has_scope)
        return;
    struct flow_counts counts = replayer_scope_counts(replayer);
    g_string_append_printf(text, "\nscope %" PRIu64 " %" PRIu64 " %" PRIu64, counts.instructions,
                           counts.branches, counts.exceptions);
}

/* All that came of it, as text. */
static inline char *replay(const struct trial *trial, struct manner manner)
{
    static const struct sink_request everything = {
        .id = 2, .itrace = {.branches = true, .period = 1000, .period_is_time = true}};
    g_autoptr(GRand) random = g_rand_new_with_seed(trial->seed);
    GRand *interruptions = manner.is_interrupted ? random : NULL;
    GString *text = g_string_new(NULL);
    struct collector collector = {{&trial->request, .put = collect}, text, interruptions};
    struct sink *sinks[] = {&collector.sink, &(struct sink){&everything, .put = ignore}};
    bool is_plainest = !manner.is_fast && !manner.has_long_runs;
    struct replay_consumers consumers = {sinks, 1 + is_plainest,
                                         trial->wishes.has_scope || trial->wishes.joins_late};

    fast_path_is_on = manner.is_fast;
    struct recording recording = recording_of(trial->history, manner.has_long_runs ? random : NULL);
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), trial->max_depth);
    if (trial->wishes.has_scope)
        replayer_set_scope(replayer, &trial->scope);
    for (guint i = 0; i < recording.steps->len; i++) {
        /* This is enough for one step's links and frames, which could not be made up for. */
        if (trial->wishes.limits_memory && manner.is_fast)
            budget.limits[RESOURCE_PROFILE_BYTES] =
                budget.used[RESOURCE_PROFILE_BYTES] + (150 << 10);
        struct replay_consumers present = consumers;
        if (trial->wishes.joins_late && i < recording.steps->len / 2) {
            present.sinks++;
            present.sink_count--;
        }
        take_step(replayer, &present, recorded_step(&recording, i), interruptions);
        describe_stack(text, replayer);
    }
    take_step(replayer, &consumers, (struct step){.type = STEP_END}, NULL);
    describe_results(text, trial, replayer);
    if (!trial->wishes.has_scope)
        g_assert_cmpuint(replayer_totals(replayer).instructions, ==,
                         recording.flow->counts.instructions);
    if (trial->wishes.limits_memory && manner.is_fast && !trial->wishes.has_scope)
        g_assert_cmpuint(replayer_totals(replayer).refused_contexts, >, 0);
    budget.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX;
    replayer_free(replayer);
    recording_clear(&recording);
    assert_budget_is_returned();
    return g_string_free(text, false);
}
