/* A replayer that goes on from a saved one, against one that has followed the thread all along. */
#include "tests/unit/replay_trial.h"
#include "tests/unit/twins.h"

static struct block_cache *saved_blocks;

/* The scope and the saved replay may be NULL. */
static struct replayer *new_replayer(const struct trial *trial, const struct saved_replay *saved,
                                     const struct filter *scope)
{
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), trial->max_depth);
    if (saved)
        replayer_restore(replayer, saved, saved_blocks);
    if (scope)
        replayer_set_scope(replayer, scope);
    return replayer;
}

/* Where a thread has got to. */
struct stop {
    struct saved_replay *saved; /* NULL at its start */
    guint step;                 /* the next */
    int64_t latest; /* its clock can go back, so this may be later than the saved time */
};

static void stop_clear(struct stop *stop)
{
    g_clear_pointer(&stop->saved, saved_replay_release);
}

/* As a capture's first pass does. Nothing but the saved replay is left of it, not even its links.
 */
static void move_stop(struct stop *stop, const struct trial *trial,
                      const struct recording *recording, guint end, GRand *interruptions)
{
    const struct replay_consumers consumers = {.keeps_calls = true};
    struct replayer *replayer = new_replayer(trial, stop->saved, NULL);
    for (; stop->step < end; stop->step++) {
        take_step(replayer, &consumers, recorded_step(recording, stop->step), interruptions);
        stop->latest = MAX(stop->latest, replayer_totals(replayer).time);
    }
    struct saved_replay *saved = saved_replay_new();
    take_step(replayer, &consumers, (struct step){STEP_SAVE, .saved = saved}, NULL);
    replayer_free(replayer);
    assert_budget_is_returned();
    g_assert_true(saved->is_ready);
    g_assert_true(saved_replay_is_valid(saved));
    stop_clear(stop);
    stop->saved = saved;
    stop->latest = MAX(stop->latest, saved->time);
}

static char *replay_from(const struct stop *stop, const struct trial *trial,
                         const struct recording *recording)
{
    GString *text = g_string_new(NULL);
    struct collector collector = {{&trial->request, .put = collect}, text, NULL};
    struct sink *sink = &collector.sink;
    const struct replay_consumers consumers = {&sink, 1, .keeps_calls = true};
    struct replayer *replayer = new_replayer(trial, stop->saved, &trial->scope);
    for (guint i = stop->step; i < recording->steps->len; i++)
        take_step(replayer, &consumers, recorded_step(recording, i), NULL);
    take_step(replayer, &consumers, (struct step){.type = STEP_END}, NULL);
    describe_stack(text, replayer);
    describe_results(text, trial, replayer);
    replayer_free(replayer);
    assert_budget_is_returned();
    return g_string_free(text, false);
}

/* Often it begins as early as it may. */
static void put_scope_after(struct trial *trial, int64_t time, GRand *random)
{
    struct filter *scope = &trial->scope;
    limit_time(scope, trial->history, random);
    if (scope->time_from <= time || g_rand_boolean(random))
        scope->time_from = time + 1;
    if (scope->time_to < scope->time_from)
        scope->time_to = g_rand_boolean(random)
                             ? POSITION_NEVER
                             : scope->time_from + g_rand_int_range(random, 0, 2000);
}

static void test_a_restored_replay_gives_the_same(const void *wishes)
{
    size_t compared = 0;
    for (guint32 seed = 0; seed < seed_count(30); seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct trial trial;
        trial_init(&trial, seed, *(const struct wishes *)wishes);
        trial.wishes.has_scope = true;
        struct recording recording = recording_of(trial.history, random);
        struct stop stop = {0};
        /* Each but the first is saved by a replayer that was itself restored. */
        for (int i = 0; i < 3; i++) {
            guint left = recording.steps->len - stop.step;
            move_stop(&stop, &trial, &recording, stop.step + g_rand_int(random) % (left / 2 + 1),
                      seed % 2 ? random : NULL);
            put_scope_after(&trial, stop.latest, random);
            g_autofree char *actual = replay_from(&stop, &trial, &recording);
            fast_path_is_on = false;
            g_autofree char *expected = replay_from(&(struct stop){0}, &trial, &recording);
            fast_path_is_on = true;
            assert_same_lines(actual, expected, seed);
            compared += strstr(expected, " type ") && stop.step > 0;
        }
        stop_clear(&stop);
        recording_clear(&recording);
        trial_clear(&trial);
    }
    g_assert_cmpuint(compared, >, 30);
}

/* A query about a thread that has not run since the checkpoint reads `last_stack` alone. */
static void test_every_step_keeps_the_stack(void)
{
    for (guint32 seed = 0; seed < seed_count(30); seed++) {
        struct trial trial;
        trial_init(&trial, seed, (struct wishes){0});
        struct recording recording = recording_of(trial.history, NULL);
        g_autoptr(GString) expected = g_string_new(NULL);
        g_autoptr(GString) restored = g_string_new(NULL);
        g_autoptr(GString) saved = g_string_new(NULL);
        struct replayer *replayer = new_replayer(&trial, NULL, NULL);
        for (guint i = 0; i < recording.steps->len; i++) {
            take_step(replayer, &(struct replay_consumers){0}, recorded_step(&recording, i), NULL);
            describe_stack(expected, replayer);
        }
        replayer_free(replayer);

        struct stop stop = {0};
        while (stop.step < recording.steps->len) {
            move_stop(&stop, &trial, &recording, stop.step + 1, NULL);
            describe_saved_stack(saved, &stop.saved->last_stack);
            replayer = new_replayer(&trial, stop.saved, NULL);
            describe_stack(restored, replayer);
            replayer_free(replayer);
        }
        assert_same_lines(saved->str, expected->str, seed);
        assert_same_lines(restored->str, expected->str, seed);
        stop_clear(&stop);
        recording_clear(&recording);
        trial_clear(&trial);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct wishes wishes;
    } cases[] = {
        {"/instructions", {.itrace = "i37ig1024"}},
        {"/time-period", {.itrace = "i300nsg4"}},
        {"/last-branches", {.itrace = "i101il7"}},
        {"/branches", {.itrace = "bg2"}},
        {"/calls", {.calls = true, .waits = true}},
        {"/slow-calls", {.calls = true, .shortest_call = 3000}},
        {"/entries", {.entries = true}},
        {"/inside", {.itrace = "i37i", .calls = true, .is_inside = true}},
    };
    g_test_init(&argc, &argv, NULL);
    program_init();
    saved_blocks = &image_new()->blocks;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].wishes,
                             test_a_restored_replay_gives_the_same);
    g_test_add_func("/stacks", test_every_step_keeps_the_stack);
    return g_test_run();
}
