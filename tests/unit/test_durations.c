/* The time that each word of a flow took, against exact arithmetic. */
#include "daemon/replay/durations.h"

enum {
    WORDS = 3 * DURATIONS_MAX_WORDS
};

struct shape {
    int stamp_percent; /* the chance of one more stamp at a word */
    int span_bits;     /* the most that the time between two stamps has */
};

/* One execution. Only its words' counts of instructions matter here. */
struct execution {
    flow_word words[WORDS];
    uint32_t instructions[WORDS + 1]; /* before each word */
    GArray *stamps;
};

static void add_stamp(struct execution *execution, int64_t span, uint32_t instructions,
                      uint32_t words)
{
    GArray *stamps = execution->stamps;
    int64_t time = g_array_index(stamps, struct flow_stamp, stamps->len - 1).time + span;
    g_array_append_vals(stamps, &(struct flow_stamp){time, instructions, words}, 1);
}

static int64_t random_span(GRand *random, int most_bits)
{
    uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
    return 1 + (int64_t)(bits >> (64 - g_rand_int_range(random, 1, most_bits + 1)));
}

static void make_execution(struct execution *execution, GRand *random, struct shape shape)
{
    execution->stamps = g_array_new(false, false, sizeof(struct flow_stamp));
    execution->instructions[0] = 1000;
    g_array_append_vals(execution->stamps, &(struct flow_stamp){INT64_C(1) << 60, 1000, 0}, 1);
    for (uint32_t i = 0; i < WORDS; i++) {
        uint32_t most = g_rand_boolean(random) ? 8 : RUN_MAX_INSTRUCTIONS;
        flow_word instructions = execution->words[i] = g_rand_int(random) % (most + 1);
        uint32_t end = execution->instructions[i] + (uint32_t)instructions;
        execution->instructions[i + 1] = end;
        uint32_t at = MIN(execution->instructions[i] + 1, end);
        while (g_rand_int_range(random, 0, 100) < shape.stamp_percent) {
            at = g_rand_boolean(random) ? end : at + g_rand_int(random) % (end - at + 1);
            add_stamp(execution, random_span(random, shape.span_bits), at, i + 1);
        }
    }
    add_stamp(execution, 0, execution->instructions[WORDS], FLOW_CLOSING_STAMP);
}

static struct duration_cursor cursor_at(const struct execution *execution, uint32_t word)
{
    const struct flow_stamp *stamp = (const struct flow_stamp *)execution->stamps->data;
    while (stamp[1].words <= word)
        stamp++;
    return (struct duration_cursor){stamp, word, execution->instructions[word]};
}

/* The time before the word. */
static int64_t exact_time(const struct execution *execution, uint32_t word)
{
    const struct flow_stamp *stamp = cursor_at(execution, word).stamp;
    uint32_t since = execution->instructions[word] - stamp->instructions;
    if (since == 0)
        return stamp->time;
    return stamp->time + (int64_t)((__int128)(stamp[1].time - stamp->time) * since /
                                   (stamp[1].instructions - stamp->instructions));
}

/* Takes the words one at a time. Each must end within a nanosecond of when it should. */
static void find_one_by_one(const struct execution *execution, uint64_t *durations)
{
    int64_t time = exact_time(execution, 0);
    for (uint32_t i = 0; i < WORDS; i++) {
        uint64_t increment = 0;
        durations[i] = durations_find(cursor_at(execution, i), execution->words + i, 1, &increment)
                           .nanoseconds;
        time += (int64_t)durations[i];
        g_assert_cmpint(ABS(time - exact_time(execution, i + 1)), <=, 1);
    }
    g_assert_cmpint(time, ==, exact_time(execution, WORDS));
}

static void check_window(const struct execution *execution, const uint64_t *durations,
                         uint32_t first, uint32_t count)
{
    g_autofree uint64_t *increments = g_new(uint64_t, count);
    struct duration_sums sums =
        durations_find(cursor_at(execution, first), execution->words + first, count, increments);
    uint64_t nanoseconds = 0;
    for (uint32_t i = 0; i < count; i++) {
        nanoseconds += durations[first + i];
        if (sums.nanoseconds <= UINT32_MAX)
            g_assert_cmphex(increments[i], ==, durations_increment(durations[first + i]));
    }
    g_assert_cmpuint(sums.nanoseconds, ==, nanoseconds);
    g_assert_cmpuint(sums.instructions, ==,
                     execution->instructions[first + count] - execution->instructions[first]);
}

/* Wherever a window falls, its words take just as long as they do alone. */
static void test_shape(const void *user_data)
{
    for (guint32 seed = 0; seed < 10; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct execution execution;
        make_execution(&execution, random, *(const struct shape *)user_data);
        uint64_t durations[WORDS];
        find_one_by_one(&execution, durations);
        for (uint32_t round = 0; round < 200; round++) {
            uint32_t count =
                MAX(DURATIONS_MAX_WORDS >> g_rand_int_range(random, 0, 8), 2) - round % 2;
            uint32_t first = round < 8 ? WORDS - count : g_rand_int(random) % (WORDS - count);
            check_window(&execution, durations, first, count);
        }
        g_array_unref(execution.stamps);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct shape shape;
    } cases[] = {
        {"/none", {0, 1}},         {"/sparse", {1, 20}},         {"/mixed", {15, 12}},
        {"/dense", {60, 6}},       {"/sparse-seconds", {2, 33}}, {"/dense-seconds", {60, 33}},
        {"/sparse-days", {2, 50}}, {"/dense-days", {60, 50}},
    };
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].shape, test_shape);
    return g_test_run();
}
