/*
 * Replay at its quickest against replay at its plainest, on random threads. The plainest takes each
 * block as a run by itself, through follow_branch.c, and sees every branch and timestamp.
 */
#include "tests/unit/replay_trial.h"
#include "tests/unit/twins.h"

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
        {"/kept-calls", {.calls = true, .joins_late = true}},
        {"/slow-calls", {.calls = true, .shortest_call = 3000}},
        {"/waits", {.calls = true, .waits = true}},
        {"/entries", {.entries = true}},
        {"/late-entries", {.entries = true, .joins_late = true}},
        {"/inside", {.itrace = "i37i", .calls = true, .waits = true, .is_inside = true}},
        {"/scope-and-time-period", {.itrace = "i300nsg4", .has_scope = true}},
        {"/scope-and-branches", {.itrace = "bl3", .waits = true, .has_scope = true}},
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
