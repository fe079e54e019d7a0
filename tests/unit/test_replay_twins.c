/*
 * Replay at its quickest against replay at its plainest, on random threads. The plainest takes each
 * block as a run by itself, through follow_branch.c, and sees every branch and timestamp.
 */
#include "daemon/replay/replayer.h"
#include "tests/unit/profile_sums.h"
#include "tests/unit/random_thread.h"
#include "tests/unit/replay_switch.h"
#include "tests/unit/twins.h"

/* What someone wants of a replay. */
struct wishes {
    const char *itrace; /* or NULL */
    bool calls;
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

static void describe_places(GString *text, const struct place *places, size_t count, bool rooted)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++)
        hash = shared_set_mix(hash + places[i].is_return_address, places[i].ip);
    g_string_append_printf(text, " %zu frames %" PRIx64 "%s", count, hash, rooted ? " rooted" : "");
}

static void describe_call(GString *text, const struct call_record *call)
{
    g_string_append_printf(text,
                           " site %" PRIx64 " depth %u since %" PRId64 " after %" PRIu64
                           " took %" PRIu64 " and %" PRIu64 " flags %d%d%d%d%d",
                           call->site, call->depth, call->entry_time, call->first_instruction,
                           call->instructions, call->taken_branches, call->call_seen,
                           call->return_seen, call->jumped, call->entry_measured,
                           call->exit_measured);
}

static void collect(struct sink *sink, const struct record *record)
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
    if (record->callchain)
        describe_places(text, record->callchain->places, record->callchain->count,
                        record->callchain->rooted);
    for (size_t i = 0; record->last_branches && i < record->last_branches->count; i++) {
        struct taken_branch branch = last_branches_at(record->last_branches, i);
        g_string_append_printf(text, " %" PRIx64 ">%" PRIx64, branch.from, branch.to);
    }
    sink->wants_pause |= collector->pauses && g_rand_int_range(collector->pauses, 0, 10) == 0;
}

static void ignore(struct sink *sink G_GNUC_UNUSED, const struct record *record G_GNUC_UNUSED)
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
};

/* Often it is just that of a timestamp. */
static int64_t random_time(const GArray *history, GRand *random)
{
    int64_t time = g_array_index(history, struct happening, g_rand_int(random) % history->len).time;
    return time + (g_rand_boolean(random) ? g_rand_int_range(random, -1, 2)
                                          : g_rand_int_range(random, 0, 1000));
}

static void limit_time(struct filter *filter, const GArray *history, GRand *random)
{
    int64_t one = random_time(history, random);
    int64_t other = random_time(history, random);
    filter->limits_time = true;
    filter->time_from = MIN(one, other);
    filter->time_to = MAX(one, other);
}

static GHashTable *only_cpu_1(void)
{
    GHashTable *cpus = g_hash_table_new(NULL, NULL);
    g_hash_table_add(cpus, GINT_TO_POINTER(1));
    return cpus;
}

static void limit_code(struct filter *filter)
{
    filter->cpus = only_cpu_1();
    filter->dsos = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(filter->dsos, (char *)library.path.text);
}

static void trial_init(struct trial *trial, guint32 seed, struct wishes wishes)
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
    *trial = (struct trial){seed, wishes, random_history(seed, shape),
                            g_rand_int_range(random, 0, 3) > 0 ? 1024 : 8 << seed % 3,
                            .request = {.id = 1, .calls = wishes.calls}};
    g_assert_true(!wishes.itrace || itrace_parse(wishes.itrace, &trial->request.itrace, NULL));
    if (wishes.limits_time)
        limit_time(&trial->request.filter, trial->history, random);
    if (wishes.limits_code)
        limit_code(&trial->request.filter);
    if (seed % 7 != 6)
        limit_time(&trial->scope, trial->history, random);
    if (seed % 7 >= 5)
        trial->scope.cpus = only_cpu_1();
}

static void trial_clear(struct trial *trial)
{
    filter_clear(&trial->request.filter);
    filter_clear(&trial->scope);
    g_array_unref(trial->history);
}

static void describe_stack(GString *text, struct replayer *replayer)
{
    struct saved_stack saved = replayer_copy_stack(replayer);
    g_string_append_printf(text, "\nstack %" PRId64, saved.time);
    if (saved.chain)
        describe_places(text, (const struct place *)saved.chain->data, saved.chain->len,
                        saved.rooted);
    saved_stack_clear(&saved);
}

static void describe_profile(GString *text, const struct trial *trial, struct replayer *replayer)
{
    struct profile_sums sums =
        profile_sums_new(trial->wishes.limits_memory ? BY_FUNCTION : BY_NODE);
    struct thread_profile *profile = replayer_copy_profile(replayer, true);
    profile_sums_add_edges(&sums, profile);
    profile_sums_add(&sums, profile);
    profile_sums_finish(&sums, text);
}

static void take_step(struct replayer *replayer, const struct replay_consumers *consumers,
                      struct step step, GRand *interruptions)
{
    for (bool is_done = false; !is_done;) {
        consumers->sinks[0]->wants_pause = false;
        replayer_attach(replayer, consumers);
        is_done = replayer_step(replayer, &step);
        replayer_detach(replayer);
        if (interruptions && g_rand_boolean(interruptions))
            replayer_freeze(replayer);
        if (interruptions && g_rand_int_range(interruptions, 0, 20) == 0)
            thread_profile_free(replayer_copy_profile(replayer, false));
    }
}

/* All that came of it, as text. */
static char *replay(const struct trial *trial, struct manner manner)
{
    static const struct sink_request everything = {
        .id = 2, .itrace = {.branches = true, .period = 1000, .period_is_time = true}};
    g_autoptr(GRand) random = g_rand_new_with_seed(trial->seed);
    GRand *interruptions = manner.is_interrupted ? random : NULL;
    GString *text = g_string_new(NULL);
    struct collector collector = {{&trial->request, .put = collect}, text, interruptions};
    struct sink *sinks[] = {&collector.sink, &(struct sink){&everything, .put = ignore}};
    bool is_plainest = !manner.is_fast && !manner.has_long_runs;
    struct replay_consumers consumers = {sinks, 1 + is_plainest, trial->wishes.has_scope};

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
        take_step(replayer, &consumers, recorded_step(&recording, i), interruptions);
        describe_stack(text, replayer);
    }
    take_step(replayer, &consumers, (struct step){.type = STEP_END}, NULL);
    describe_profile(text, trial, replayer);
    if (trial->wishes.has_scope) {
        struct flow_counts counts = replayer_scope_counts(replayer);
        g_string_append_printf(text, "\nscope %" PRIu64 " %" PRIu64 " %" PRIu64,
                               counts.instructions, counts.branches, counts.exceptions);
    } else {
        g_assert_cmpuint(replayer_totals(replayer).instructions, ==,
                         recording.flow->counts.instructions);
    }
    if (trial->wishes.limits_memory && manner.is_fast && !trial->wishes.has_scope)
        g_assert_cmpuint(replayer_totals(replayer).refused_contexts, >, 0);
    budget.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX;
    replayer_free(replayer);
    recording_clear(&recording);
    assert_budget_is_returned();
    return g_string_free(text, false);
}

static void test_twins(const void *wishes)
{
    static const struct manner manners[] = {
        {.has_long_runs = true, .is_fast = true},
        {.has_long_runs = true, .is_fast = true, .is_interrupted = true},
        {.is_fast = true},
        {.has_long_runs = true},
    };
    fast_words_taken = 0;
    for (guint32 seed = 0; seed < seed_count(12); seed++) {
        struct trial trial;
        trial_init(&trial, seed, *(const struct wishes *)wishes);
        g_autofree char *expected = replay(&trial, (struct manner){0});
        for (size_t i = 0; i < G_N_ELEMENTS(manners); i++) {
            if (i >= 2 && i % 2 != seed / 3 % 2)
                continue;
            g_autofree char *actual = replay(&trial, manners[i]);
            assert_same_lines(actual, expected, seed);
        }
        trial_clear(&trial);
    }
    g_assert_cmpuint(fast_words_taken, >, 30000);
}

/* All the blocks are taken, and each takes this long. */
static void check_blocks(const struct block *const *blocks, size_t count, int64_t nanoseconds)
{
    g_autoptr(GArray) history = g_array_new(false, false, sizeof(struct happening));
    struct happening happening = {.time = HISTORY_START, history_codes, .taken = true};
    for (size_t i = 0; i < count; i++) {
        happening.type = RAN_BLOCK;
        happening.block = blocks[i];
        g_array_append_val(history, happening);
        happening.type = READ_CLOCK;
        happening.time += nanoseconds;
        g_array_append_val(history, happening);
    }
    happening.type = PAUSED;
    g_array_append_val(history, happening);
    struct trial trial = {.history = history, .max_depth = 64};
    g_autofree char *expected = replay(&trial, (struct manner){0});
    g_autofree char *actual = replay(&trial, (struct manner){.is_fast = true});
    assert_same_lines(actual, expected, 0);
}

/* In Thumb code, a return can miss its address by only two bytes. */
static void test_a_return_that_just_misses(void)
{
    struct block near = *block_at('b', 1, JUMPS);
    near.offset += 2;
    near.after_call = false;
    const struct block *blocks[] = {
        block_at('a', 0, CALLS), block_at('b', 0, CALLS), block_at('c', 0, RETURNS),
        block_cache_add(&program.image->blocks, &near, near.starts, &block_budget)};
    check_blocks(blocks, G_N_ELEMENTS(blocks), 1);
}

static void test_a_loop_that_takes_longer_than_a_cell_can_count(void)
{
    const struct block *blocks[2000];
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
        blocks[i] = block_at('a', 0, JUMPS);
    check_blocks(blocks, G_N_ELEMENTS(blocks), 4000000);
    check_blocks(blocks, 20, INT32_MAX);
}

/* The first sink wants few last branches, and the second, which comes later, wants more. */
static char *replay_with_a_late_sink(const struct recording *recording, guint joins_at)
{
    static const struct sink_request few = {.id = 1,
                                            .itrace = {.period = 100000, .last_branches = 4}};
    static const struct sink_request more = {.id = 2, .itrace = {.period = 1, .last_branches = 7}};
    GString *text = g_string_new(NULL);
    struct collector collector = {{&more, .put = collect}, text, NULL};
    struct sink *sinks[] = {&(struct sink){&few, .put = ignore}, &collector.sink};
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), 64);
    for (guint i = 0; i <= joins_at; i++)
        take_step(replayer, &(struct replay_consumers){sinks, .sink_count = 1 + (i == joins_at)},
                  recorded_step(recording, i), NULL);
    replayer_free(replayer);
    return g_string_free(text, false);
}

static void test_a_late_sink_gets_no_stale_branches(void)
{
    for (guint32 seed = 0; seed < seed_count(10); seed++) {
        g_autoptr(GArray) history =
            random_history(seed, (struct history_shape){1500, .upset_odds = 40, .depth = 8});
        struct recording recording = recording_of(history, NULL);
        for (guint step = 0; step < recording.steps->len; step++) {
            fast_path_is_on = false;
            g_autofree char *expected = replay_with_a_late_sink(&recording, step);
            fast_path_is_on = true;
            g_autofree char *actual = replay_with_a_late_sink(&recording, step);
            assert_same_lines(actual, expected, seed);
        }
        recording_clear(&recording);
    }
}

/* What a scope should give, going by a sample of each instruction. */
struct instruction_log {
    struct sink sink;
    const struct filter *filter;
    GString *stack;
    uint64_t instructions;
    uint64_t within_filter; /* a block counts by its first instruction */
};

static void log_instruction(struct sink *sink, const struct record *record)
{
    struct instruction_log *log = (struct instruction_log *)sink;
    if (record->type != RECORD_INSTRUCTION)
        return;
    if (log->instructions++ % SLOT_INSTRUCTIONS == 0 &&
        filter_takes_time(log->filter, record->time) &&
        filter_takes_cpu(log->filter, record->origin->cpu))
        log->within_filter += SLOT_INSTRUCTIONS;
    if (!log->filter->limits_time || record->time <= log->filter->time_to) {
        g_string_truncate(log->stack, 0);
        describe_places(log->stack, record->callchain->places, record->callchain->count,
                        record->callchain->rooted);
    }
}

/* The scope may be NULL. */
static struct replayer *replay_with(const struct trial *trial, GRand *random, struct sink *sink,
                                    const struct filter *scope)
{
    struct replay_consumers consumers = {&sink, 1, scope != NULL};
    struct recording recording = recording_of(trial->history, random);
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), trial->max_depth);
    if (scope)
        replayer_set_scope(replayer, scope);
    for (guint i = 0; i < recording.steps->len; i++)
        take_step(replayer, &consumers, recorded_step(&recording, i), NULL);
    recording_clear(&recording);
    return replayer;
}

/* Both twins choose by one rule which blocks to watch, so scopes are also checked on samples. */
static void test_scopes_agree_with_samples(void)
{
    fast_path_is_on = true;
    for (guint32 seed = 0; seed < seed_count(40); seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct trial trial;
        trial_init(&trial, seed, (struct wishes){.itrace = "i1ig1024"});
        g_autoptr(GString) expected = g_string_new(NULL);
        struct instruction_log log = {
            {&trial.request, .put = log_instruction}, &trial.scope, .stack = expected};
        replayer_free(replay_with(&trial, NULL, &log.sink, NULL));

        struct sink idle = {&(struct sink_request){0}, .put = ignore};
        struct replayer *replayer = replay_with(&trial, random, &idle, &trial.scope);
        struct profile_sums sums = profile_sums_new(BY_FUNCTION);
        profile_sums_add(&sums, replayer_copy_profile(replayer, false));
        g_assert_cmpuint(sums.total.instructions, ==, log.within_filter);
        g_assert_cmpuint(replayer_totals(replayer).instructions, ==, log.within_filter);
        g_autoptr(GString) actual = g_string_new(NULL);
        profile_sums_finish(&sums, actual);
        describe_stack(g_string_truncate(actual, 0), replayer);
        g_assert_true(g_str_has_suffix(actual->str, expected->str));
        replayer_free(replayer);
        trial_clear(&trial);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct wishes wishes;
    } cases[] = {
        {"/profile", {0}},
        {"/instructions", {.itrace = "i37ig1024"}},
        {"/time-period", {.itrace = "i300nsg4"}},
        {"/last-branches", {.itrace = "i101il7"}},
        {"/many-last-branches", {.itrace = "i1500il1024"}},
        {"/branches", {.itrace = "bg2"}},
        {"/calls", {.calls = true}},
        {"/calls-and-samples", {.itrace = "i50il4", .calls = true}},
        {"/branches-within-times", {.itrace = "bi90i", .limits_time = true}},
        {"/calls-within-times", {.itrace = "crl2", .calls = true, .limits_time = true}},
        {"/calls-of-some-code", {.calls = true, .limits_code = true}},
        {"/scope", {.has_scope = true}},
        {"/scope-and-calls", {.itrace = "i200il3", .calls = true, .has_scope = true}},
        {"/cold-contexts", {.itrace = "i37ig64", .limits_memory = true}},
        {"/scope-and-cold-contexts",
         {.itrace = "i37ig64", .has_scope = true, .limits_memory = true}},
    };
    g_test_init(&argc, &argv, NULL);
    program_init();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].wishes, test_twins);
    g_test_add_func("/scope-and-samples", test_scopes_agree_with_samples);
    g_test_add_func("/near-return", test_a_return_that_just_misses);
    g_test_add_func("/long-loop", test_a_loop_that_takes_longer_than_a_cell_can_count);
    g_test_add_func("/late-sink", test_a_late_sink_gets_no_stale_branches);
    return g_test_run();
}
