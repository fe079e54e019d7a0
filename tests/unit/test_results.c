/*
 * Bookmarks, while threads run, freeze, thaw, shrink, end and merge in any order. What each has
 * read must add up to just what ran.
 */
#include "daemon/replay/replayer.h"
#include "tests/unit/profile_sums.h"
#include "tests/unit/random_thread.h"
#include "tests/unit/twins.h"

enum {
    THREADS = 4,
    MERGED = THREADS, /* the index of the replayer that the others are merged into */
    BOOKMARKS = 3,
};

struct world {
    GRand *random;
    enum grouping grouping;
    GArray *histories[THREADS];
    struct recording recordings[THREADS];
    guint steps_taken[THREADS];
    struct replayer *replayers[THREADS + 1]; /* NULL once merged */
    struct profile_sums read[BOOKMARKS];
};

static void take_step(struct replayer *replayer, struct step step)
{
    replayer_attach(replayer, &(struct replay_consumers){0});
    g_assert_true(replayer_step(replayer, &step));
    replayer_detach(replayer);
}

static char *describe(struct profile_sums *sums)
{
    GString *text = g_string_new(NULL);
    profile_sums_finish(sums, text);
    return g_string_free(text, false);
}

/* The sum of the threads' profiles, if nothing disturbs them. */
static char *describe_undisturbed(const struct world *world)
{
    struct profile_sums sums = profile_sums_new(world->grouping);
    for (int i = 0; i < THREADS; i++) {
        struct replayer *replayer = replayer_new(&history_thread, shared_links(), 64);
        for (guint step = 0; step < world->recordings[i].steps->len; step++)
            take_step(replayer, recorded_step(&world->recordings[i], step));
        profile_sums_add(&sums, replayer_copy_profile(replayer, true));
        replayer_free(replayer);
    }
    return describe(&sums);
}

static void read_changes(struct world *world, int thread, int bookmark)
{
    struct replayer *replayer = world->replayers[thread];
    if (!replayer)
        return;
    profile_sums_add(&world->read[bookmark], replayer_copy_changes(replayer, bookmark, true));
    g_assert_null(replayer_copy_changes(replayer, bookmark, true));
}

static void start_bookmark_again(struct world *world, int bookmark)
{
    for (int i = 0; i <= MERGED; i++) {
        if (world->replayers[i])
            replayer_drop_bookmark(world->replayers[i], bookmark);
    }
    g_free(describe(&world->read[bookmark]));
    world->read[bookmark] = profile_sums_new(world->grouping);
}

static void shrink(struct replayer *replayer)
{
    budget.limits[RESOURCE_PROFILE_BYTES] = 0;
    replayer_attach(replayer, &(struct replay_consumers){0});
    replayer_detach(replayer);
    budget.limits[RESOURCE_PROFILE_BYTES] = UINT64_MAX;
}

static void go_on(struct world *world, int thread)
{
    struct replayer *replayer = world->replayers[thread];
    const struct recording *recording = &world->recordings[thread];
    guint step = world->steps_taken[thread]++;
    if (step < recording->steps->len) {
        take_step(replayer, recorded_step(recording, step));
    } else if (step == recording->steps->len) {
        take_step(replayer, (struct step){.type = STEP_END});
    } else {
        replayer_merge(world->replayers[MERGED], replayer, &history_comm);
        g_clear_pointer(&world->replayers[thread], replayer_free);
    }
}

/* Returns false if the thread has been merged. */
static bool do_something(struct world *world, int thread)
{
    if (!world->replayers[thread])
        return false;
    int choice = g_rand_int_range(world->random, 0, 100);
    int bookmark = g_rand_int_range(world->random, 0, BOOKMARKS);
    int subject = g_rand_int_range(world->random, 0, 4) == 0 ? MERGED : thread;
    if (choice < 70)
        go_on(world, thread);
    else if (choice < 80 && g_rand_int_range(world->random, 0, 1 << 2 * bookmark) == 0)
        read_changes(world, subject, bookmark); /* some bookmarks seldom do */
    else if (choice >= 80 && choice < 95)
        replayer_freeze(world->replayers[subject]);
    else if (choice >= 95 && choice < 99 && world->grouping == BY_FUNCTION)
        shrink(world->replayers[subject]);
    else if (choice == 99 && g_rand_int_range(world->random, 0, 4) == 0)
        start_bookmark_again(world, bookmark);
    return true;
}

static void world_init(struct world *world, guint32 seed, enum grouping grouping)
{
    *world = (struct world){g_rand_new_with_seed(seed), .grouping = grouping};
    for (int i = 0; i < THREADS; i++) {
        /* Two of the threads do the same. */
        struct history_shape shape = {i == 3 ? 200 : 3000, 10, 50, 60, 20};
        world->histories[i] = random_history(seed * THREADS + MAX(i, 1), shape);
        world->recordings[i] = recording_of(world->histories[i], world->random);
    }
    for (int i = 0; i <= MERGED; i++)
        world->replayers[i] = replayer_new(&history_thread, shared_links(), 64);
    for (int i = 0; i < BOOKMARKS; i++)
        world->read[i] = profile_sums_new(grouping);
}

static void world_clear(struct world *world)
{
    for (int i = 0; i < THREADS; i++) {
        recording_clear(&world->recordings[i]);
        g_array_unref(world->histories[i]);
    }
    replayer_free(world->replayers[MERGED]);
    g_rand_free(world->random);
    assert_budget_is_returned();
}

static void test_bookmarks(const void *grouping)
{
    uint64_t refusals = 0;
    for (guint32 seed = 0; seed < seed_count(10); seed++) {
        struct world world;
        world_init(&world, seed, GPOINTER_TO_INT(grouping));
        g_autofree char *expected = describe_undisturbed(&world);
        for (bool is_running = true; is_running;) {
            is_running = false;
            for (int i = 0; i < THREADS; i++)
                is_running |= do_something(&world, i);
        }
        if (world.grouping == BY_FUNCTION)
            shrink(world.replayers[MERGED]);
        refusals += replayer_totals(world.replayers[MERGED]).refused_contexts;
        struct profile_sums whole = profile_sums_new(world.grouping);
        profile_sums_add(&whole, replayer_copy_profile(world.replayers[MERGED], true));
        for (int i = 0; i <= BOOKMARKS; i++) {
            if (i < BOOKMARKS)
                read_changes(&world, MERGED, i);
            g_autofree char *actual = describe(i < BOOKMARKS ? &world.read[i] : &whole);
            assert_same_lines(actual, expected, seed);
        }
        world_clear(&world);
    }
    g_assert_cmpint(refusals > 0, ==, GPOINTER_TO_INT(grouping) == BY_FUNCTION);
}

/* The graph of a frozen thread has no nodes, but its tallies still refer to them. */
static void test_dropping_one_bookmark_of_a_frozen_thread(void)
{
    g_autoptr(GArray) history = random_history(1, (struct history_shape){10000, .depth = 40});
    struct recording recording = recording_of(history, NULL);
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), 64);
    for (uint64_t bookmark = 0; bookmark < 2; bookmark++)
        thread_profile_free(replayer_copy_changes(replayer, bookmark, true));
    for (guint step = 0; step < recording.steps->len; step++)
        take_step(replayer, recorded_step(&recording, step));
    take_step(replayer, (struct step){.type = STEP_END});
    replayer_drop_bookmark(replayer, 0);

    struct profile_sums whole = profile_sums_new(BY_PATH);
    struct profile_sums read = profile_sums_new(BY_PATH);
    profile_sums_add(&whole, replayer_copy_profile(replayer, true));
    profile_sums_add(&read, replayer_copy_changes(replayer, 1, true));
    g_autofree char *expected = describe(&whole);
    g_autofree char *actual = describe(&read);
    assert_same_lines(actual, expected, 1);
    replayer_free(replayer);
    recording_clear(&recording);
    assert_budget_is_returned();
}

/* A capture can have tens of thousands of names that only one small thread ever had. */
static void test_merging_a_small_thread_takes_no_more_room(void)
{
    g_autoptr(GArray) history = random_history(1, (struct history_shape){1500, .depth = 40});
    struct recording recording = recording_of(history, NULL);
    struct replayer *replayer = replayer_new(&history_thread, shared_links(), 64);
    for (guint step = 0; step < recording.steps->len; step++)
        take_step(replayer, recorded_step(&recording, step));
    take_step(replayer, (struct step){.type = STEP_END});
    uint64_t used_while_apart = budget.used[RESOURCE_PROFILE_BYTES];

    struct replayer *merged = replayer_new(&history_thread, shared_links(), 64);
    replayer_merge(merged, replayer, &history_comm);
    replayer_free(replayer);
    replayer_attach(merged, &(struct replay_consumers){0});
    replayer_detach(merged);
    g_assert_cmpuint(budget.used[RESOURCE_PROFILE_BYTES], <=, used_while_apart);
    replayer_free(merged);
    recording_clear(&recording);
    assert_budget_is_returned();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    program_init();
    g_test_add_data_func("/bookmarks", GINT_TO_POINTER(BY_PATH), test_bookmarks);
    g_test_add_data_func("/bookmarks-and-cold-contexts", GINT_TO_POINTER(BY_FUNCTION),
                         test_bookmarks);
    g_test_add_func("/drop-while-frozen", test_dropping_one_bookmark_of_a_frozen_thread);
    g_test_add_func("/small-merged-thread", test_merging_a_small_thread_takes_no_more_room);
    return g_test_run();
}
