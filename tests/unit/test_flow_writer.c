/* The flow writer, with no decoder: executions, gaps, threads, time and mappings. */
#include "daemon/decode/engine/block_scanner.h"
#include "daemon/decode/engine/flow_writer.h"
#include "tests/unit/small_program.h"

#define USER ((struct privilege){PRIVILEGE_USER, 0})
#define KERNEL(domain) ((struct privilege){PRIVILEGE_KERNEL, (domain)})

struct fixture {
    struct trace_origin origin;
    struct flow_writer *writer;
    struct flow *flow;
};

static void set_up(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    *test = (struct fixture){origin_with_program(), flow_writer_new(), NULL};
}

static void tear_down(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    flow_free(test->flow);
    flow_writer_free(test->writer);
    machine_free(test->origin.machine);
}

static struct flow_writer *start(struct fixture *test, int32_t tid)
{
    flow_writer_start(test->writer, &test->origin, 100);
    flow_writer_set_thread(test->writer, tid, USER);
    return test->writer;
}

static const struct flow *finish(struct fixture *test)
{
    flow_free(test->flow);
    return test->flow = flow_writer_finish(test->writer);
}

static void use_clock(struct fixture *test)
{
    static const struct trace_clock same = {.mult = 1, .mask = UINT64_MAX};
    test->origin.clock = &same;
    test->origin.timed = true;
}

static void add(struct flow_writer *writer, uint64_t address, bool taken)
{
    const struct mapped_range *range = flow_writer_locate(writer, address);
    if (range)
        flow_writer_add(writer, block_scanner_natural(range, address, ARM_A64, false), taken);
}

static void stamp(struct flow_writer *writer, uint64_t counter)
{
    flow_writer_announce_timestamp(writer, counter);
    flow_writer_add_timestamp(writer, counter);
}

static const struct flow_slice *slice_at(const struct fixture *test, guint index)
{
    return &g_array_index(test->flow->slices, struct flow_slice, index);
}

static void test_blocks_that_follow_on(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    struct flow_writer *writer = start(test, PROGRAM_PID);
    add(writer, 0x1000, true);
    add(writer, 0x1020, true);
    add(writer, 0x1008, false);
    ASSERT_FLOW(finish(test), "[7 app 1000! 1020! 1008]");
    g_assert_cmpuint(test->flow->counts.instructions, ==, 6);
    g_assert_cmpuint(test->flow->counts.branches, ==, 2);
    g_assert_cmphex(slice_at(test, 0)->execution.next_ip, ==, 0x1010);
}

static void test_break_is_a_gap(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    struct flow_writer *writer = start(test, PROGRAM_PID);
    add(writer, 0x1000, true);
    add(writer, 0x1018, true);
    ASSERT_FLOW(finish(test), "[7 app 1000!](wrong_image)[7 app 1018!]");
    g_assert_cmphex(slice_at(test, 1)->gap.place.ip, ==, 0x1020);
}

static void test_missing_code(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    struct flow_writer *writer = start(test, PROGRAM_PID);
    add(writer, 0x1020, true);
    flow_writer_cursor(writer)->byte = 10;
    add(writer, 0x9000, true);
    flow_writer_cursor(writer)->byte = 25;
    add(writer, 0x9100, true);
    g_assert_false(flow_writer_is_flowing(writer));
    flow_writer_cursor(writer)->byte = 40;
    add(writer, 0x1008, false);
    ASSERT_FLOW(finish(test), "[7 app 1020!](missing_image)[7 app 1008]");
    g_assert_cmpuint(slice_at(test, 1)->gap.bytes, ==, 30);
}

static void switch_in(struct fixture *test, int64_t position, int32_t tid)
{
    add_record(test->origin.machine, (struct sideband){.type = SIDEBAND_SWITCH_IN,
                                                       .position = position,
                                                       .pid = PROGRAM_PID,
                                                       .tid = tid});
}

static void test_sources_of_thread(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    use_clock(test);
    switch_in(test, 1, 9);
    switch_in(test, 10, PROGRAM_PID);
    switch_in(test, 50, 8);
    struct flow_writer *writer = start(test, NO_ID);
    stamp(writer, 20);
    add(writer, 0x1020, true);
    flow_writer_announce_timestamp(writer, 60);
    add(writer, 0x1020, true);
    flow_writer_set_thread(writer, 9, USER);
    add(writer, 0x1020, true);
    /* No idle task runs user code, so this trace does not really name threads. */
    flow_writer_set_thread(writer, 0, USER);
    add(writer, 0x1020, true);
    ASSERT_FLOW(finish(test),
                "[7 @20 app 1020!][8 @60 app 1020!][9 @60 app 1020!][8 @60 app 1020!]");

    test->origin.tid = PROGRAM_PID;
    add(start(test, NO_ID), 0x1020, true);
    ASSERT_FLOW(finish(test), "[7 @60 app 1020!]");
}

static void test_time(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    use_clock(test);
    struct flow_writer *writer = start(test, PROGRAM_PID);
    add(writer, 0x1020, true);
    stamp(writer, 100); /* it dates what came before it */
    add(writer, 0x1020, true);
    stamp(writer, 130);
    stamp(writer, 120);  /* time does not go back, */
    stamp(writer, 5000); /* nor past the horizon */
    ASSERT_FLOW(finish(test), "[7 @100 app 1020! app 1020! @130 @1000]");
    const struct flow_stamp *stamps = test->flow->stamps;
    g_assert_cmpint(stamps[1].time - stamps[0].time, ==, 30);
    g_assert_cmpuint(stamps[1].instructions - stamps[0].instructions, ==, 4);
}

static void test_replaced_mapping(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    map_program(test->origin.machine, 500, PROGRAM_PID, NO_DOMAIN, PROGRAM, "new");
    add(start(test, PROGRAM_PID), 0x1020, true);
    ASSERT_FLOW(finish(test), "[7 new 1020!]");
    g_assert_true(flow_writer_findings(test->writer).has_met_ambiguous);

    flow_writer_skip_ambiguous(test->writer);
    add(start(test, PROGRAM_PID), 0x1020, true);
    ASSERT_FLOW(finish(test), "(missing_image)");

    /* Timestamps leave no doubt. */
    use_clock(test);
    struct flow_writer *writer = start(test, PROGRAM_PID);
    stamp(writer, 499);
    add(writer, 0x1020, true);
    stamp(writer, 500);
    add(writer, 0x1020, true);
    ASSERT_FLOW(finish(test), "[7 @499 app 1020! @500 new 1020!]");
    g_assert_false(flow_writer_findings(writer).has_met_ambiguous);
}

static void test_domains(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    map_program(test->origin.machine, 0, NO_ID, 1, 0x8000, "guest");
    map_program(test->origin.machine, 0, NO_ID, 2, 0x8000, "host");
    struct flow_writer *writer = start(test, PROGRAM_PID);
    add(writer, 0x1008, false);
    flow_writer_add_exception(writer, EXCEPTION_ASYNCHRONOUS, 0, &(struct place){.ip = 0x1010});
    flow_writer_set_privilege(writer, KERNEL(1));
    add(writer, 0x8020, true);
    flow_writer_set_privilege(writer, KERNEL(2));
    add(writer, 0x8020, true);
    flow_writer_set_privilege(writer, UNKNOWN_PRIVILEGE);
    add(writer, 0x8020, true);
    add(writer, 0x1020, true);
    ASSERT_FLOW(finish(test),
                "[7 app 1008 exception:1010 #guest 8020! #host 8020! #host 8020! app 1020!]");
    g_assert_cmpuint(test->flow->counts.exceptions, ==, 1);
}

static void test_rewind(struct fixture *test, const void *user_data G_GNUC_UNUSED)
{
    struct flow_writer *writer = start(test, PROGRAM_PID);
    flow_writer_add_gap(writer, GAP_TRUNCATED, 0);
    g_autofree struct flow_checkpoint *checkpoint = flow_writer_checkpoint(writer);
    add(writer, 0x1000, true);
    flow_writer_set_thread(writer, 8, KERNEL(1));
    flow_writer_add_gap(writer, GAP_DAMAGED, 0);
    flow_writer_rewind(writer, checkpoint);
    add(writer, 0x1018, true);
    ASSERT_FLOW(finish(test), "(truncated)[7 app 1018!]");
    g_assert_cmpuint(test->flow->counts.instructions, ==, 2);
}

#define ADD_TEST(path, test) g_test_add(path, struct fixture, NULL, set_up, test, tear_down)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("/blocks-that-follow-on", test_blocks_that_follow_on);
    ADD_TEST("/break-is-a-gap", test_break_is_a_gap);
    ADD_TEST("/missing-code", test_missing_code);
    ADD_TEST("/sources-of-thread", test_sources_of_thread);
    ADD_TEST("/time", test_time);
    ADD_TEST("/replaced-mapping", test_replaced_mapping);
    ADD_TEST("/domains", test_domains);
    ADD_TEST("/rewind", test_rewind);
    return g_test_run();
}
