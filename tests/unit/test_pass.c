/*
 * Several passes over one store. Two threads take turns on two CPUs. Part way through, one of them
 * exits and the program is mapped again under another name, so a pass that is behind needs what a
 * pass that is ahead would let the machine forget.
 */
#include "tests/unit/pass_fixture.h"

enum {
    BUFFERS = 12,
    LAST_OF_EXITING = 3, /* the last buffer of the thread that exits */
    FIRST_REMAPPED = 6,
    LONG_BUFFER = 2, /* it is cut into several chunks */
    INSTRUCTIONS_PER_ROUND = 6,
};

/* Positions are times, and a second is longer than the machine waits for a thread's last trace. */
static int64_t position_of(int buffer)
{
    return (buffer + 1) * INT64_C(1000000000);
}

static int tid_of(int buffer)
{
    return PROGRAM_PID + (buffer <= LAST_OF_EXITING && buffer % 2);
}

static int rounds_of(int buffer)
{
    return buffer == LONG_BUFFER ? 30000 : 10 + buffer;
}

static struct collector *start_pass(struct fixture *fixture, struct time_range range)
{
    struct pass *pass = new_pass(fixture, store_first_reader_new(fixture->store),
                                 (struct pass_settings){.is_query = range.is_limited});
    if (range.is_limited)
        pass_set_scope(pass, range, NULL);
    return collect_from(fixture, pass, "bi7g", false);
}

static struct collector *start_whole_pass(struct fixture *fixture)
{
    return start_pass(fixture, (struct time_range){0});
}

static void set_up(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    open_store(fixture, NULL);
    add_sideband(fixture->store, SIDEBAND_COMM, 0, PROGRAM_PID);
    add_sideband(fixture->store, SIDEBAND_COMM, 0, PROGRAM_PID + 1);
    map_program(store_machine(fixture->store), 0, PROGRAM_PID, NO_DOMAIN, PROGRAM, "old");
}

/* ETMv4 trace of the program's loop, as base64. */
static char *trace_of(int buffer)
{
    static const uint8_t sync_point[] = {[11] = 0x80, 0x01, 0x01, 0x00, 0x04};
    const uint8_t address_and_thread[10] = {0x82, 0x00, PROGRAM >> 9,           0,
                                            0,    0xb0, (uint8_t)tid_of(buffer)};
    /* The call and the return are taken; the return's target; the loop's branch is taken. */
    static const uint8_t round[] = {0xf7, 0xf7, 0x95, 0x02, 0xf7};
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_byte_array_append(bytes, sync_point, sizeof sync_point);
    g_byte_array_append(bytes, address_and_thread, sizeof address_and_thread);
    for (int i = 0; i < rounds_of(buffer); i++)
        g_byte_array_append(bytes, round, sizeof round);
    return g_base64_encode(bytes->data, bytes->len);
}

static void add_buffer(struct store *store, int buffer)
{
    int64_t position = position_of(buffer);
    if (buffer == LAST_OF_EXITING + 1)
        add_sideband(store, SIDEBAND_EXIT, position - 1, PROGRAM_PID + 1);
    if (buffer == FIRST_REMAPPED)
        map_program(store_machine(store), position - 1, PROGRAM_PID, NO_DOMAIN, PROGRAM, "new");
    g_autofree char *trace = trace_of(buffer);
    struct aux_buffer part = {
        .bytes = {.base64 = trace, .size = strlen(trace) / 4 * 3},
        .position = position,
        .horizon = position,
        .cpu = buffer % CPUS,
        .trace_id = NO_ID,
        .tid = NO_ID,
        .watermarks = {position, position},
    };
    g_assert_true(store_add_aux(store, &part, false, NULL));
}

static uint64_t instructions_of(int first, int last)
{
    uint64_t instructions = 0;
    for (int buffer = first; buffer <= last; buffer++)
        instructions += (uint64_t)rounds_of(buffer) * INSTRUCTIONS_PER_ROUND;
    return instructions;
}

/* Adds all the buffers, and lets the pass decode each before the next comes. */
static void feed(const struct fixture *fixture, const struct collector *leader)
{
    for (int buffer = 0; buffer < BUFFERS; buffer++) {
        add_buffer(fixture->store, buffer);
        pass_update(leader->pass);
        WAIT_UNTIL(pass_summarize(leader->pass).instructions >= instructions_of(0, buffer));
    }
}

static void assert_same_samples(const struct collector *one, const struct collector *other)
{
    g_assert_nonnull(strstr(one->text[0]->str, " old+"));
    g_assert_nonnull(strstr(one->text[0]->str, " new+"));
    g_assert_nonnull(strstr(one->text[1]->str, " <1020 <1008\n"));
    for (size_t i = 0; i < G_N_ELEMENTS(one->text); i++)
        g_assert_true(g_string_equal(one->text[i], other->text[i]));
}

static void test_one_after_the_other(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    struct collector *first = start_whole_pass(fixture);
    struct collector *second = start_whole_pass(fixture);
    feed(fixture, first);
    store_close(fixture->store);
    g_assert_cmpuint(finish(first), ==, instructions_of(0, BUFFERS - 1));
    g_assert_cmpuint(second->text[0]->len, ==, 0);
    g_assert_cmpuint(fixture->budget.used[RESOURCE_QUEUED_BYTES], >, 0);

    g_assert_cmpuint(finish(second), ==, instructions_of(0, BUFFERS - 1));
    g_assert_cmpuint(fixture->budget.used[RESOURCE_QUEUED_BYTES], ==, 0);
    assert_same_samples(first, second);
    end_pass(first);
    end_pass(second);
}

static void test_side_by_side(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    struct collector *first = start_whole_pass(fixture);
    struct collector *second = start_whole_pass(fixture);
    for (int buffer = 0; buffer < BUFFERS; buffer++) {
        add_buffer(fixture->store, buffer);
        pass_update(first->pass);
        pass_update(second->pass);
        g_usleep(5000); /* not needed for the result, but threads are then retired on the way */
    }
    store_close(fixture->store);
    g_assert_cmpuint(finish(first), ==, finish(second));
    assert_same_samples(first, second);
    end_pass(first);
    end_pass(second);
}

static void test_range_of_an_open_store(struct fixture *fixture,
                                        const void *user_data G_GNUC_UNUSED)
{
    struct collector *whole = start_whole_pass(fixture);
    struct collector *part =
        start_pass(fixture, (struct time_range){true, position_of(4), position_of(5)});
    feed(fixture, whole);
    g_assert_cmpuint(finish(part), ==, instructions_of(4, 5));
    g_assert_nonnull(strstr(part->text[0]->str, " old+"));
    g_assert_null(strstr(part->text[0]->str, " new+"));
    g_assert_cmpuint(part->text[1]->len, ==, 0);
    g_assert_false(pass_summarize(whole->pass).is_finished);
    end_pass(whole);
    end_pass(part);
}

static bool update_merges_thread(const struct collector *collector)
{
    pass_update(collector->pass);
    g_autoptr(PassReport) report = pass_report_new(collector->pass);
    return report->limits[LIMIT_EXITED_THREADS] > 0;
}

static void test_a_finished_pass_holds_nothing_back(struct fixture *fixture,
                                                    const void *user_data G_GNUC_UNUSED)
{
    struct collector *whole = start_whole_pass(fixture);
    struct collector *part = start_pass(fixture, (struct time_range){true, 0, position_of(1)});
    for (int buffer = 0; buffer < BUFFERS; buffer++) {
        add_buffer(fixture->store, buffer);
        if (buffer == 2)
            g_assert_cmpuint(finish(part), ==, instructions_of(0, 1));
    }
    WAIT_UNTIL(update_merges_thread(whole));
    store_close(fixture->store);
    finish(whole);
    g_assert_cmpuint(fixture->budget.used[RESOURCE_QUEUED_BYTES], ==, 0);
    {
        g_autoptr(PassReport) report = pass_report_new(part->pass);
        g_assert_cmpint(g_array_index(report->threads, struct listed_thread, 1).thread->tid, ==,
                        PROGRAM_PID + 1);
    }
    end_pass(whole);
    end_pass(part);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add("/pass/one-after-the-other", struct fixture, NULL, set_up, test_one_after_the_other,
               tear_down);
    g_test_add("/pass/side-by-side", struct fixture, NULL, set_up, test_side_by_side, tear_down);
    g_test_add("/pass/range", struct fixture, NULL, set_up, test_range_of_an_open_store, tear_down);
    g_test_add("/pass/finished", struct fixture, NULL, set_up,
               test_a_finished_pass_holds_nothing_back, tear_down);
    return g_test_run();
}
