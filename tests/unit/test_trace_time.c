/* Writing many stamps at once, against dating each timestamp alone. */
#include "daemon/decode/engine/trace_time.h"

enum {
    COUNT = 200,
    MOST_STEP = 3, /* between two counters */
};

struct conditions {
    const char *name;
    struct trace_clock clock;
    uint64_t first_counter;
    int64_t horizon;    /* 0 for none */
    int64_t last_stamp; /* its time */
};

static void test_stamps(const void *user_data)
{
    const struct conditions *conditions = user_data;
    struct trace_origin origin = {.clock = &conditions->clock,
                                  .buffer.horizon = conditions->horizon ?: POSITION_NEVER};
    struct trace_time time = {0};
    trace_time_start(&time, &origin);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    uint64_t counters[COUNT];
    uint16_t indexes[COUNT];
    struct stamp_place places[2 * COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        counters[i] = i == 0 ? conditions->first_counter
                             : counters[i - 1] + g_rand_int(random) % (MOST_STEP + 1);
        indexes[i] = (uint16_t)(2 * i);
        places[indexes[i]] = (struct stamp_place){10 * i, i};
    }
    struct flow_stamp stamps[1 + COUNT] = {{.time = conditions->last_stamp}};
    size_t written = trace_time_write_stamps(
        &time, &(struct placed_timestamps){COUNT, counters, indexes, places}, stamps);

    size_t expected = 0;
    for (uint32_t i = 0; i < COUNT; i++) {
        int64_t alone = trace_time_of(&time, counters[i]);
        if (alone <= stamps[expected].time)
            continue;
        g_assert_cmpuint(++expected, <=, written);
        g_assert_cmpint(stamps[expected].time, ==, alone);
        g_assert_cmpuint(stamps[expected].instructions, ==, 10 * i);
        g_assert_cmpuint(stamps[expected].words, ==, i);
    }
    g_assert_cmpuint(written, ==, expected);
    g_assert_cmpuint(written, >, 10);
}

int main(int argc, char **argv)
{
    static const struct conditions cases[] = {
        {"/slow-counter", {21, 83886080, 5, 0, UINT64_MAX}, .first_counter = 1 << 30},
        {"/fast-counter", {31, 715827883, 5, 0, UINT64_MAX}, .first_counter = UINT64_C(1) << 55},
        {"/counter-wraps", {0, 1, 0, 0, 0xffff}, .first_counter = 0xffff - 100},
        {"/product-overflows", {58, UINT64_C(1) << 60, 0, 0, UINT64_MAX}, .first_counter = 7},
        {"/past-the-horizon", {0, 1, 0, 0, UINT64_MAX}, .first_counter = 1000, .horizon = 1100},
        {"/time-went-back", {0, 1, 0, 0, UINT64_MAX}, .first_counter = 1000, .last_stamp = 1100},
        {"/time-stands", {0, 1, 0, 0, UINT64_MAX}, .first_counter = 1000, .last_stamp = 1000},
    };
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i], test_stamps);
    return g_test_run();
}
