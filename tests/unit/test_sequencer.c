/*
 * The sequencer, on flow that is made by hand. A chunk is written as its slices: "7@100" is an
 * execution of thread 7 at time 100, and "overflow@100" is a gap. The steps that come out are
 * written likewise, as "7@100", "7:overflow", "7:out", "7:fork" and "8:inherit".
 */
#include "daemon/pass/sequencer/sequencer.h"
#include "tests/unit/small_program.h"

#include <string.h>

enum {
    CPUS = 3,
    PATIENCE = 1000,
    START_IP = 0x1000,
};

struct fixture {
    struct machine *machine;
    struct stream streams[CPUS];
    struct store_news news;
    struct pass_settings settings;
    struct pass_counts counts;
    struct stream_queues queues;
    struct sequencer *sequencer;
    int64_t now;
    GString *steps;
};

static void collect(void *text, const struct thread *thread, const struct step *step,
                    struct queued_chunk *source)
{
    static const char *const names[] = {
        [STEP_SWITCH_OUT] = "out", [STEP_FORK] = "fork", [STEP_INHERIT] = "inherit"};
    g_assert_true((source != NULL) == (step->type == STEP_EXECUTION));
    if (step->type == STEP_EXECUTION)
        g_string_append_printf(text, " %d@%" PRId64, thread->tid, step->slice.time);
    else
        g_string_append_printf(text, " %d:%s", thread->tid,
                               step->type == STEP_GAP ? gap_reason_name(step->slice.gap.reason)
                                                      : names[step->type]);
    step_clear(&(struct step){.fork_stack = step->fork_stack});
}

static struct stream_input *input_of(const struct fixture *fixture, int cpu)
{
    return &g_array_index(fixture->news.streams, struct stream_input, cpu);
}

static void note_input(struct fixture *fixture)
{
    fixture->news.input.watermark_calls++;
    fixture->queues.input = fixture->news.input;
    for (int cpu = 0; cpu < CPUS; cpu++)
        stream_queues_set_stream(&fixture->queues, (guint)cpu, input_of(fixture, cpu));
    sequencer_note_input(fixture->sequencer, fixture->now);
}

enum mode {
    TIMESTAMPS,
    NO_TIMESTAMPS,
    LIVE,
};

static void set_up(struct fixture *fixture, const void *user_data)
{
    static const struct decoder_type no_decoder;
    enum mode mode = GPOINTER_TO_INT(user_data);
    *fixture = (struct fixture){
        .machine = origin_with_program().machine,
        .news.streams = g_array_new(false, false, sizeof(struct stream_input)),
        .news.input = {.sideband_watermark = POSITION_NEVER,
                       .by_timestamps = mode != NO_TIMESTAMPS,
                       .has_own_times = mode != NO_TIMESTAMPS},
        .settings = {.live = mode == LIVE, .quiet_cpu = PATIENCE},
        .steps = g_string_new(NULL),
    };
    for (int cpu = 0; cpu < CPUS; cpu++) {
        fixture->streams[cpu] = (struct stream){.index = (uint32_t)cpu,
                                                .sink = (char *)DEFAULT_SINK,
                                                .unit.cpu = cpu,
                                                .decoder_type = &no_decoder};
        struct stream_input input = {.stream = &fixture->streams[cpu]};
        g_array_append_val(fixture->news.streams, input);
    }
    pass_counts_init(&fixture->counts, NULL);
    stream_queues_init(&fixture->queues, &fixture->counts);
    fixture->sequencer = sequencer_new(&(struct sequencer_setup){&fixture->settings,
                                                                 &fixture->queues,
                                                                 fixture->machine,
                                                                 &fixture->counts,
                                                                 {collect, fixture->steps}});
    note_input(fixture);
}

static void tear_down(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    sequencer_free(fixture->sequencer);
    stream_queues_clear(&fixture->queues);
    pass_counts_clear(&fixture->counts);
    store_news_clear(&fixture->news);
    machine_free(fixture->machine);
    g_string_free(fixture->steps, true);
}

static struct flow_slice slice_of(const struct fixture *fixture, int cpu, const char *word)
{
    int64_t time = g_ascii_strtoll(strchr(word, '@') + 1, NULL, 10);
    struct flow_slice slice = {.time = time, .stamp = (uint64_t)time, .position = time};
    if (g_ascii_isdigit(*word)) {
        slice.view = machine_view_thread(fixture->machine, (int32_t)g_ascii_strtoll(word, NULL, 10),
                                         cpu, (uint32_t)cpu, &(struct moment){time, time, time});
        /* With a "!", the code says that it goes on where no execution starts. */
        slice.execution = (struct flow_execution){.start.ip = START_IP,
                                                  .next_ip = strchr(word, '!') ? START_IP + 4 : 0,
                                                  .last_dated = time};
        return slice;
    }
    slice.is_gap = true;
    slice.gap = (struct flow_gap){0};
    while (!g_str_has_prefix(word, gap_reason_name(slice.gap.reason)))
        slice.gap.reason++;
    return slice;
}

/* Queues a chunk from a buffer at the position. */
static void arrive(struct fixture *fixture, int cpu, int64_t position)
{
    static const struct trace_clock clock;
    struct chunk chunk = {
        .stream = &fixture->streams[cpu],
        .origin = {.machine = fixture->machine,
                   .clock = fixture->news.input.has_own_times ? &clock : NULL,
                   .stream = (uint32_t)cpu,
                   .cpu = cpu,
                   .tid = NO_ID,
                   .buffer = {position, input_of(fixture, cpu)->watermark, position}},
        .marks = g_array_set_size(g_array_new(false, true, sizeof(struct input_mark)), 1),
        .watermark = input_of(fixture, cpu)->watermark,
    };
    struct store_item *item =
        store_item_of_chunk(fixture->machine, g_memdup2(&chunk, sizeof chunk));
    int64_t dealt = sequencer_dealt_through(fixture->sequencer);
    stream_queues_add(&fixture->queues, item,
                      stream_queues_late_before(&fixture->queues, item->chunk, dealt));
    store_item_release(item);
    input_of(fixture, cpu)->watermark = input_of(fixture, cpu)->last_buffer = position;
    fixture->news.input.latest_horizon = MAX(fixture->news.input.latest_horizon, position);
    note_input(fixture);
}

/* Gives the CPU's oldest raw chunk these slices. */
static void decode(struct fixture *fixture, int cpu, const char *slices)
{
    struct queued_chunk *queued =
        stream_queues_next_decodable(&fixture->queues, stream_queues_at(&fixture->queues, cpu));
    queued_chunk_begin_decode(queued);
    queued->flow = flow_new();
    g_auto(GStrv) words = g_strsplit(slices, " ", 0);
    for (char **word = words; *word; word++) {
        struct flow_slice slice = slice_of(fixture, cpu, *word);
        g_array_append_val(queued->flow->slices, slice);
    }
    stream_queues_end_decode(&fixture->queues, queued);
}

static void add(struct fixture *fixture, int cpu, int64_t position, const char *slices)
{
    arrive(fixture, cpu, position);
    decode(fixture, cpu, slices);
}

static void set_watermark(struct fixture *fixture, int64_t position)
{
    for (int cpu = 0; cpu < CPUS; cpu++)
        input_of(fixture, cpu)->watermark = MAX(input_of(fixture, cpu)->watermark, position);
    note_input(fixture);
}

static void switch_in(const struct fixture *fixture, int64_t position, int cpu, int tid)
{
    add_record(
        fixture->machine,
        (struct sideband){
            .type = SIDEBAND_SWITCH_IN, .position = position, .pid = tid, .tid = tid, .cpu = cpu});
}

/* What it deals now. */
static void expect(const struct fixture *fixture, const char *steps)
{
    sequencer_advance(fixture->sequencer, UINT64_MAX);
    g_assert_cmpstr(g_strchug(fixture->steps->str), ==, steps);
    g_string_truncate(fixture->steps, 0);
}

static void test_a_thread_is_followed_from_cpu_to_cpu(struct fixture *fixture,
                                                      const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 500, "7@100 8@200 7@400");
    add(fixture, 1, 500, "8@150 7@300 stopped@350");
    set_watermark(fixture, 500);
    expect(fixture, "7@100 7:out 8@150 8:out 8@200 8:out 7@300 7:stopped 7@400");
}

static void test_it_waits_for_watermarks_and_decoding(struct fixture *fixture,
                                                      const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 500, "7@100 7@300");
    expect(fixture, "");
    set_watermark(fixture, 200);
    expect(fixture, "7@100");
    arrive(fixture, 1, 500);
    set_watermark(fixture, 500);
    expect(fixture, "");
    decode(fixture, 1, "8@250");
    expect(fixture, "8@250 7@300");
}

static void test_without_timestamps_buffers_give_the_order(struct fixture *fixture,
                                                           const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 600, "7@100");
    add(fixture, 1, 500, "8@200 8@300");
    set_watermark(fixture, 600);
    expect(fixture, "8@200 8@300 7@100");
}

static void test_repeated_gaps_become_one(struct fixture *fixture,
                                          const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 200, "7@100 overflow@110");
    add(fixture, 0, 500, "overflow@210 stopped@220 7@300");
    set_watermark(fixture, 500);
    expect(fixture, "7@100 7:overflow 7@300");
    g_assert_cmpuint(fixture->counts.gaps[GAP_OVERFLOW], ==, 1);
}

static void test_a_chunk_must_follow_on_from_the_last(struct fixture *fixture,
                                                      const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 200, "7@100!");
    add(fixture, 0, 500, "7@300");
    set_watermark(fixture, 500);
    expect(fixture, "7@100 7:wrong_image 7@300");
}

static void add_loss_on_cpu_0(struct fixture *fixture)
{
    add(fixture, 0, 500, "7@100 overflow@110 7@300");
    add(fixture, 1, 500, "8@50 stopped@60 8@400");
    add(fixture, 2, 500, "9@70 stopped@80 9@450");
    set_watermark(fixture, 500);
}

static void test_a_loss_hits_every_thread(struct fixture *fixture,
                                          const void *user_data G_GNUC_UNUSED)
{
    add_loss_on_cpu_0(fixture);
    expect(fixture, "8@50 8:stopped 9@70 9:stopped 7@100 7:overflow 7@300 "
                    "8:overflow 8@400 9:overflow 9@450");
}

static void test_switch_records_narrow_a_loss(struct fixture *fixture,
                                              const void *user_data G_GNUC_UNUSED)
{
    switch_in(fixture, 10, 0, 7);
    switch_in(fixture, 20, 1, 8);
    switch_in(fixture, 30, 2, 9);
    switch_in(fixture, 200, 0, 8);
    switch_in(fixture, 250, 0, 7);
    switch_in(fixture, 390, 1, 8);
    add_loss_on_cpu_0(fixture);
    expect(fixture, "8@50 8:stopped 9@70 9:stopped 7@100 7:overflow 7@300 8:overflow 8@400 9@450");
}

static void test_a_parent_forks_before_its_child_inherits(struct fixture *fixture,
                                                          const void *user_data G_GNUC_UNUSED)
{
    add_record(fixture->machine, (struct sideband){.type = SIDEBAND_FORK,
                                                   .position = 150,
                                                   .pid = 8,
                                                   .tid = 8,
                                                   .cpu = NO_ID,
                                                   .parent_pid = 7,
                                                   .parent_tid = 7});
    add(fixture, 0, 500, "7@100 7@300");
    add(fixture, 1, 500, "8@200");
    set_watermark(fixture, 500);
    expect(fixture, "7@100 7:fork 8:inherit 8@200 7@300");
}

static void test_live_waits_only_for_the_threads_own_cpus(struct fixture *fixture,
                                                          const void *user_data G_GNUC_UNUSED)
{
    switch_in(fixture, 10, 0, 7);
    switch_in(fixture, 20, 1, 8);
    switch_in(fixture, 30, 2, 9);
    switch_in(fixture, 200, 0, 8);
    add(fixture, 0, 500, "7@100 8@210");
    expect(fixture, "7@100 7:out");
    add(fixture, 1, 500, "8@50 stopped@190");
    expect(fixture, "8@50 8:stopped 8@210");
}

static void test_live_gives_up_on_a_quiet_cpu(struct fixture *fixture,
                                              const void *user_data G_GNUC_UNUSED)
{
    add(fixture, 0, 500, "7@300 stopped@310");
    expect(fixture, "");
    fixture->now += PATIENCE;
    note_input(fixture);
    expect(fixture, ""); /* the awaited trace may be just behind the call that ends a pause */
    note_input(fixture);
    expect(fixture, "7@300 7:stopped");
    add(fixture, 1, 500, "7@100");
    expect(fixture, "7:late 7@100");
}

/* However chunks arrive and are decoded, the executions come out in order of time. */
static void test_timing_never_changes_the_order(struct fixture *fixture,
                                                const void *user_data G_GNUC_UNUSED)
{
    enum {
        CHUNKS = 40,
        CHUNK_TIME = 10
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(12);
    g_autoptr(GString) expected = g_string_new(NULL);
    GString *chunks[CHUNKS][CPUS];
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        for (int cpu = 0; cpu < CPUS; cpu++)
            chunks[chunk][cpu] = g_string_new(NULL);
        for (int time = chunk * CHUNK_TIME + 1; time <= (chunk + 1) * CHUNK_TIME; time++) {
            int cpu = g_rand_int_range(random, 0, CPUS);
            g_string_append_printf(chunks[chunk][cpu], " %d@%d", 7 + cpu, time);
            g_string_append_printf(expected, " %d@%d", 7 + cpu, time);
        }
    }
    int arrived[CPUS] = {0};
    int decoded[CPUS] = {0};
    for (int left = CHUNKS * CPUS; left > 0; sequencer_advance(fixture->sequencer, UINT64_MAX)) {
        int cpu = g_rand_int_range(random, 0, CPUS);
        if (g_rand_boolean(random) && arrived[cpu] < CHUNKS) {
            arrive(fixture, cpu, (int64_t)++arrived[cpu] * CHUNK_TIME);
        } else if (decoded[cpu] < arrived[cpu]) {
            g_autofree char *slices = g_string_free(chunks[decoded[cpu]++][cpu], false);
            decode(fixture, cpu, g_strchug(slices));
            left--;
        }
    }
    g_assert_cmpstr(fixture->steps->str, ==, expected->str);
    g_assert_true(stream_queues_are_empty(&fixture->queues));
}

static void add_test(const char *path, enum mode mode, void (*test)(struct fixture *, const void *))
{
    g_test_add(path, struct fixture, GINT_TO_POINTER(mode), set_up, test, tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/sequencer/migration", TIMESTAMPS, test_a_thread_is_followed_from_cpu_to_cpu);
    add_test("/sequencer/waiting", TIMESTAMPS, test_it_waits_for_watermarks_and_decoding);
    add_test("/sequencer/no-timestamps", NO_TIMESTAMPS,
             test_without_timestamps_buffers_give_the_order);
    add_test("/sequencer/repeated-gaps", TIMESTAMPS, test_repeated_gaps_become_one);
    add_test("/sequencer/joining", TIMESTAMPS, test_a_chunk_must_follow_on_from_the_last);
    add_test("/sequencer/general-loss", TIMESTAMPS, test_a_loss_hits_every_thread);
    add_test("/sequencer/narrow-loss", TIMESTAMPS, test_switch_records_narrow_a_loss);
    add_test("/sequencer/fork", TIMESTAMPS, test_a_parent_forks_before_its_child_inherits);
    add_test("/sequencer/live", LIVE, test_live_waits_only_for_the_threads_own_cpus);
    add_test("/sequencer/quiet-cpu", LIVE, test_live_gives_up_on_a_quiet_cpu);
    add_test("/sequencer/timing", TIMESTAMPS, test_timing_never_changes_the_order);
    return g_test_run();
}
