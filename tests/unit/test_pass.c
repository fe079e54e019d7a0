/*
 * Several passes over one store. Two threads take turns on two CPUs. Part way through, one of them
 * exits and the program is mapped again under another name, so a pass that is behind needs what a
 * pass that is ahead would let the machine forget.
 */
#include "daemon/pass/pass.h"
#include "tests/unit/small_program.h"

#include <string.h>

enum {
    CPUS = 2,
    BUFFERS = 12,
    LAST_OF_EXITING = 3, /* the last buffer of the thread that exits */
    FIRST_REMAPPED = 6,
    LONG_BUFFER = 2, /* it is cut into several chunks */
    INSTRUCTIONS_PER_ROUND = 6,
};

/* The time limit only ends a hang. */
#define WAIT_UNTIL(condition)                                                                      \
    for (int64_t end = g_get_monotonic_time() + G_TIME_SPAN_MINUTE; !(condition); g_usleep(1000))  \
    g_assert_cmpint(g_get_monotonic_time(), <, end)

struct fixture {
    struct budget budget;
    struct pool *pool;
    struct pool_share *share;
    struct store *store;
};

/* A subscriber that keeps each thread's records as text. */
struct collector {
    struct subscriber subscriber; /* first */
    struct pass *pass;
    GString *text[2];
};

struct collector_sink {
    struct sink sink; /* first */
    struct collector *collector;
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

static void put(struct sink *sink, const struct record *record)
{
    const struct place *place = record->place;
    GString *text =
        ((struct collector_sink *)sink)->collector->text[record->origin->thread->tid - PROGRAM_PID];
    g_string_append_printf(text, "%" PRId64 " cpu %d type %d %s+%" PRIx64, record->time,
                           record->origin->cpu, record->type,
                           place->dso ? place->dso->path.text : "", place->offset);
    for (uint32_t i = 0; record->callchain && i < record->callchain->count; i++)
        g_string_append_printf(text, " <%" PRIx64, record->callchain->places[i].ip);
    g_string_append_c(text, '\n');
}

static struct sink *open_sink(struct subscriber *subscriber, struct sink_setup *setup G_GNUC_UNUSED)
{
    struct collector_sink sink = {{.request = &subscriber->request, .put = put},
                                  (struct collector *)subscriber};
    return g_memdup2(&sink, sizeof sink);
}

static void close_sink(struct sink *sink)
{
    g_free(sink);
}

static void destroy(struct subscriber *subscriber)
{
    struct collector *collector = (struct collector *)subscriber;
    for (size_t i = 0; i < G_N_ELEMENTS(collector->text); i++)
        g_string_free(collector->text[i], true);
    g_free(collector);
}

static struct collector *start_pass(struct fixture *fixture, struct time_range range)
{
    static const struct name name = {"test", "test", 4};
    static const struct subscriber_methods methods = {open_sink, close_sink, .destroy = destroy};
    struct collector *collector = g_new0(struct collector, 1);
    subscriber_init(&collector->subscriber, &fixture->budget, &methods);
    g_assert_true(itrace_parse("bi7g", &collector->subscriber.request.itrace, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(collector->text); i++)
        collector->text[i] = g_string_new(NULL);
    struct pass_setup setup = {
        .settings = {.is_query = range.is_limited,
                     .queue_mark = SIZE_MAX,
                     .queue_limit = SIZE_MAX,
                     .stack_depth = 64,
                     .exited_threads = 0,
                     .exited_names = 1},
        .pool = fixture->share,
        .capture = &name,
    };
    collector->pass = pass_new(store_first_reader_new(fixture->store), &setup);
    if (range.is_limited)
        pass_set_scope(collector->pass, range, NULL);
    pass_subscribe(collector->pass, &collector->subscriber);
    return collector;
}

static struct collector *start_whole_pass(struct fixture *fixture)
{
    return start_pass(fixture, (struct time_range){0});
}

/* Returns how many instructions it decoded. */
static uint64_t finish(const struct collector *collector)
{
    pass_update(collector->pass);
    WAIT_UNTIL(pass_summarize(collector->pass).is_finished);
    return pass_summarize(collector->pass).instructions;
}

static void end_pass(struct collector *collector)
{
    pass_release(collector->pass);
    subscriber_release(&collector->subscriber);
}

static uint64_t read_register(void *user_data G_GNUC_UNUSED, const char *name,
                              bool is_required G_GNUC_UNUSED)
{
    static const struct {
        const char *name;
        uint64_t value;
    } registers[] = {{"TRCCONFIGR", 0x41},
                     {"TRCIDR0", 0x28000ea1},
                     {"TRCIDR1", 0x4100f400},
                     {"TRCIDR2", 0x20001088}};
    for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
        if (strcmp(name, registers[i].name) == 0)
            return registers[i].value;
    }
    return 0;
}

static void add_unit(struct store *store, int cpu)
{
    struct unit_description description = {.read_register = read_register};
    while (strcmp(coresight_protocol.formats[description.format], "etm4") != 0)
        description.format++;
    struct named_unit named = {
        .sink = DEFAULT_SINK, .trace_id = 16 + cpu, .unit = {&coresight_protocol, cpu}};
    coresight_protocol.configure(&named.unit, &description);
    g_assert_true(store_add_units(store, &named, 1, NULL));
}

static void add_sideband(struct store *store, enum sideband_type type, int64_t position, int tid)
{
    add_record(store_machine(store), (struct sideband){.type = type,
                                                       .position = position,
                                                       .pid = PROGRAM_PID,
                                                       .tid = tid,
                                                       .cpu = NO_ID,
                                                       .comm = "app"});
}

static void set_up(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        fixture->budget.limits[resource] = INT64_MAX;
    fixture->pool = pool_new(3);
    fixture->share = pool_add_share(fixture->pool);
    fixture->store = store_new(&(struct store_setup){.budget = &fixture->budget, .timed = true});
    for (int cpu = 0; cpu < CPUS; cpu++)
        add_unit(fixture->store, cpu);
    add_sideband(fixture->store, SIDEBAND_COMM, 0, PROGRAM_PID);
    add_sideband(fixture->store, SIDEBAND_COMM, 0, PROGRAM_PID + 1);
    map_program(store_machine(fixture->store), 0, PROGRAM_PID, NO_DOMAIN, PROGRAM, "old");
}

static void tear_down(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    store_release(fixture->store);
    pool_free(fixture->pool);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        g_assert_cmpuint(fixture->budget.used[resource], ==, 0);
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
