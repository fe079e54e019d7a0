/*
 * Passes that start from another's history, against passes that decode the same trace from its
 * beginning. Those have a store of their own, or they would keep what the history has to.
 *
 * Threads recurse at random, and take turns on the CPUs. Now and then trace is lost. Part way
 * through, one thread exits, another starts, and the program is mapped again under another name.
 */
#include "daemon/base/fault.h"
#include "tests/unit/pass_fixture.h"
#include "tests/unit/twins.h"

enum {
    ROUNDS = 48, /* each gives every CPU a buffer */
    ROUND_TIME = 100 * 1000 * 1000,
    TURNS = 4, /* of a CPU in a round */
    TURN_TIME = ROUND_TIME / TURNS,
    EXIT_ROUND = 12, /* the first with the last thread in place of the one before it */
    REMAP_ROUND = 24,
    MOST_DEPTH = 12,
    SMALL_HISTORY = 128 << 10,
    SPANS = 14,
};

static const uint32_t recursion[] = {
    0x94000002, /* 1000 bl 1008 */
    0x17ffffff, /* 1004 b 1000 */
    0x54000061, /* 1008 b.ne 1014 */
    0x97ffffff, /* 100c bl 1008 */
    0x17fffffe, /* 1010 b 1008 */
    0xd65f03c0, /* 1014 ret */
};

struct recorder {
    struct fixture fixture;
    GRand *random;
    int depths[THREADS];
    int round;
    bool with_calls;     /* among the records of its spans */
    bool has_long_turns; /* some that are cut into several chunks */
};

static int64_t start_of(int round)
{
    return (round + 1) * (int64_t)ROUND_TIME;
}

static void map_recursion(const struct recorder *recorder, int64_t position, const char *path)
{
    map_words(store_machine(recorder->fixture.store), recursion, sizeof recursion,
              (struct sideband){.position = position,
                                .pid = PROGRAM_PID,
                                .domain = NO_DOMAIN,
                                .address = PROGRAM,
                                .path = path});
}

static void recorder_init(struct recorder *recorder, guint32 seed)
{
    static const struct trace_clock clock = {.mult = 1, .mask = UINT64_MAX};
    *recorder = (struct recorder){.random = g_rand_new_with_seed(seed)};
    open_store(&recorder->fixture, &clock);
    for (int i = 0; i < THREADS - 1; i++)
        add_sideband(recorder->fixture.store, SIDEBAND_COMM, 0, PROGRAM_PID + i);
    map_recursion(recorder, 0, "old");
}

static void recorder_clear(struct recorder *recorder)
{
    tear_down(&recorder->fixture, NULL);
    g_rand_free(recorder->random);
}

#define PUT(bytes, ...)                                                                            \
    g_byte_array_append(bytes, (const uint8_t[]){__VA_ARGS__},                                     \
                        sizeof((const uint8_t[]){__VA_ARGS__}))

static void put_timestamp(GByteArray *bytes, int64_t time)
{
    PUT(bytes, 0x02);
    for (int shift = 0; shift < 35; shift += 7)
        PUT(bytes, (uint8_t)((time >> shift & 0x7f) | (shift < 28 ? 0x80 : 0)));
}

static void put_sync_point(GByteArray *bytes)
{
    PUT(bytes, [11] = 0x80, 0x01, 0x01, 0x00);
}

static void put_place(GByteArray *bytes, int thread)
{
    PUT(bytes, 0x82, 0x08 >> 2, PROGRAM >> 9, 0, 0, 0xb0, (uint8_t)(PROGRAM_PID + thread), 0, 0, 0);
}

/* ETMv4 trace that begins and ends at 1008. */
static void put_turn(struct recorder *recorder, GByteArray *bytes, int thread, int64_t time)
{
    enum {
        TAKEN = 0xf7,
        NOT_TAKEN = 0xf6,
        ADDRESS = 0x95,
        TRACE_ON = 0x04,
    };
    GRand *random = recorder->random;
    int *depth = &recorder->depths[thread];
    bool is_long = recorder->has_long_turns && g_rand_int_range(random, 0, 60) == 0;
    int most_steps = is_long ? 40000 : 400;
    PUT(bytes, TRACE_ON);
    put_place(bytes, thread);
    put_timestamp(bytes, time);
    for (int left = g_rand_int_range(random, 1, most_steps); left > 0; left--) {
        if (g_rand_int_range(random, 0, 15000) == 0) {
            put_sync_point(bytes);
            put_place(bytes, thread);
        }
        if (*depth < MOST_DEPTH && g_rand_boolean(random)) {
            PUT(bytes, NOT_TAKEN, TAKEN);
            ++*depth;
        } else if (*depth > 0) {
            PUT(bytes, TAKEN, TAKEN, ADDRESS, 0x10 >> 2, TAKEN);
            --*depth;
        } else {
            PUT(bytes, TAKEN, TAKEN, ADDRESS, 0x04 >> 2, TAKEN, TAKEN);
        }
        time += g_rand_int_range(random, 1, TURN_TIME / most_steps);
        if (left == 1 || g_rand_int_range(random, 0, 20) == 0)
            put_timestamp(bytes, time);
    }
}

static void add_buffer(struct recorder *recorder, int cpu, const GByteArray *bytes)
{
    int64_t end = start_of(recorder->round + 1) - 1;
    int64_t watermark = cpu == CPUS - 1 ? end : -1;
    g_autofree char *trace = g_base64_encode(bytes->data, bytes->len);
    struct aux_buffer part = {
        .bytes = {.base64 = trace, .size = bytes->len},
        .position = end,
        .horizon = end,
        .cpu = cpu,
        .trace_id = NO_ID,
        .tid = NO_ID,
        .truncated = g_rand_int_range(recorder->random, 0, 30) == 0,
        .watermarks = {watermark, watermark},
    };
    g_assert_true(store_add_aux(recorder->fixture.store, &part, false, NULL));
}

static void record_round(struct recorder *recorder)
{
    int64_t start = start_of(recorder->round);
    if (recorder->round == EXIT_ROUND) {
        add_sideband(recorder->fixture.store, SIDEBAND_EXIT, start, PROGRAM_PID + THREADS - 2);
        add_sideband(recorder->fixture.store, SIDEBAND_COMM, start, PROGRAM_PID + THREADS - 1);
    }
    if (recorder->round == REMAP_ROUND)
        map_recursion(recorder, start, "new");
    const int threads[] = {0, 1, recorder->round < EXIT_ROUND ? 2 : 3};
    int firsts[TURNS];
    for (int turn = 0; turn < TURNS; turn++)
        firsts[turn] = g_rand_int_range(recorder->random, 0, G_N_ELEMENTS(threads));
    GByteArray *buffers[CPUS];
    for (int cpu = 0; cpu < CPUS; cpu++)
        put_sync_point(buffers[cpu] = g_byte_array_new());
    for (int turn = 0; turn < TURNS; turn++) {
        for (int cpu = 0; cpu < CPUS; cpu++)
            put_turn(recorder, buffers[cpu], threads[(firsts[turn] + cpu) % G_N_ELEMENTS(threads)],
                     start + (int64_t)turn * TURN_TIME + 1 + cpu);
    }
    for (int cpu = 0; cpu < CPUS; cpu++) {
        add_buffer(recorder, cpu, buffers[cpu]);
        g_byte_array_unref(buffers[cpu]);
    }
    recorder->round++;
}

static struct pass *new_first_pass(const struct recorder *recorder, uint64_t history)
{
    return new_pass(&recorder->fixture, store_first_reader_new(recorder->fixture.store),
                    (struct pass_settings){.history = history});
}

static bool has_caught_up(struct pass *pass, int round)
{
    struct pass_summary summary = pass_summarize(pass);
    return summary.span.last > start_of(round) - TURN_TIME && !summary.is_replaying;
}

static void feed_round(struct recorder *recorder, struct pass *pass)
{
    record_round(recorder);
    pass_update(pass);
    WAIT_UNTIL(has_caught_up(pass, recorder->round));
}

static void close_capture(const struct recorder *recorder, struct pass *pass)
{
    store_close(recorder->fixture.store);
    pass_update(pass);
    WAIT_UNTIL(pass_summarize(pass).is_finished);
}

struct question {
    struct history_request request; /* first */
    atomic_bool is_answered;
    struct pass_start *start;
    GError *error;
};

static void take_answer(struct history_request *request, struct pass_start *start, GError *error)
{
    struct question *question = (struct question *)request;
    question->start = start;
    question->error = error;
    question->is_answered = true;
}

static void ask(struct pass *pass, struct question *question)
{
    question->request.on_answer = take_answer;
    pass_request_history(pass, &question->request);
}

static void ask_and_wait(struct pass *pass, struct question *question)
{
    ask(pass, question);
    WAIT_UNTIL(question->is_answered);
}

static struct collector *collect_span(struct recorder *recorder, struct pass *pass)
{
    return collect_from(&recorder->fixture, pass, "i23ig", recorder->with_calls);
}

static struct collector *start_from_answer(struct recorder *recorder, struct question *question)
{
    WAIT_UNTIL(question->is_answered);
    g_assert_no_error(question->error);
    struct pass *pass = new_pass(&recorder->fixture, g_steal_pointer(&question->start->reader),
                                 (struct pass_settings){.is_query = true});
    pass_start_at(pass, g_steal_pointer(&question->start), NULL);
    return collect_span(recorder, pass);
}

static void describe_thread(GString *text, const struct listed_thread *listed)
{
    struct saved_stack stack = thread_queue_copy_stack(listed->queue);
    g_string_append_printf(text, "thread %d ran %" PRIu64 " until %" PRId64, listed->thread->tid,
                           listed->instructions, stack.time);
    for (guint i = 0; i < stack.chain->len; i++)
        g_string_append_printf(text, " <%" PRIx64, g_array_index(stack.chain, struct place, i).ip);
    saved_stack_clear(&stack);
    struct thread_profile *profile = thread_queue_copy_profile(listed->queue, false);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        struct node_counts counts = thread_profile_counts(profile, i);
        g_string_append_printf(text, "\nin %d: %" PRIu64 " %" PRIu64 " %" PRIu64,
                               profile->nodes[i].parent, counts.calls, counts.instructions,
                               counts.nanoseconds);
    }
    thread_profile_free(profile);
    g_string_append_c(text, '\n');
}

/* Ends the pass, and gives its records, stacks, profiles and gaps. */
static char *results_of(struct collector *collector)
{
    GString *text = g_string_new(NULL);
    g_string_append_printf(text, "%" PRIu64 " instructions\n", finish(collector));
    for (int i = 0; i < THREADS; i++)
        g_string_append_printf(text, "records of %d\n%s", i, collector->text[i]->str);
    struct pass_report *report = pass_report_new(collector->pass);
    for (guint i = 0; i < report->threads->len; i++) {
        const struct listed_thread *listed =
            &g_array_index(report->threads, struct listed_thread, i);
        if (listed->instructions > 0)
            describe_thread(text, listed);
    }
    for (enum gap_reason reason = 0; reason < GAP_REASON_COUNT; reason++)
        g_string_append_printf(text, "%s %" PRIu64 "\n", gap_reason_name(reason),
                               report->gaps[reason]);
    pass_report_free(report);
    end_pass(collector);
    return g_string_free(text, false);
}

/* When each span is asked about. */
struct asking {
    uint64_t history;
    int delay; /* in rounds after the span's last, unless the capture closes first */
    enum span_future future;
};

static void recorder_init_for(struct recorder *recorder, const struct asking *asking, guint32 seed)
{
    recorder_init(recorder, seed);
    /* Without history, nothing notes when the open calls began. */
    recorder->with_calls = asking->history > 0;
    recorder->has_long_turns = asking->history != SMALL_HISTORY;
}

/* A span within two rounds, and what a pass from the beginning makes of it. */
struct known_span {
    int last_round;
    struct time_range range;
    char *expected;
};

static void choose_spans(struct known_span spans[SPANS], const struct asking *asking, guint32 seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct recorder recorder;
    recorder_init_for(&recorder, asking, seed);
    struct collector *collectors[SPANS];
    for (int i = 0; i < SPANS; i++) {
        /* None is in the first rounds, so that each can be asked about before it begins. */
        int round = 2 + i * 3 + g_rand_int_range(random, 0, 3);
        int64_t from = start_of(round) + g_rand_int_range(random, 0, ROUND_TIME) * (i % 4 > 0);
        int64_t to = from + g_rand_int_range(random, 0, ROUND_TIME);
        spans[i] = (struct known_span){round + 1, .range = {true, from, to}};
        struct pass *pass =
            new_pass(&recorder.fixture, store_first_reader_new(recorder.fixture.store),
                     (struct pass_settings){.is_query = true});
        pass_set_scope(pass, spans[i].range, NULL);
        collectors[i] = collect_span(&recorder, pass);
    }
    while (recorder.round < ROUNDS)
        record_round(&recorder);
    store_close(recorder.fixture.store);
    int with_stacks = 0;
    for (int i = 0; i < SPANS; i++) {
        spans[i].expected = results_of(collectors[i]);
        with_stacks += strstr(spans[i].expected, " <1010 <1010") != NULL;
    }
    g_assert_cmpint(with_stacks, >, SPANS / 2);
    recorder_clear(&recorder);
}

static void check_spans(const struct asking *asking, guint32 seed)
{
    struct known_span spans[SPANS];
    choose_spans(spans, asking, seed);
    struct recorder recorder;
    recorder_init_for(&recorder, asking, seed);
    struct pass *first = new_first_pass(&recorder, asking->history);
    struct question questions[SPANS] = {0};
    struct collector *collectors[SPANS] = {0};
    int asked = 0;
    for (int round = 0; round <= ROUNDS; round++) {
        if (round < ROUNDS)
            feed_round(&recorder, first);
        else
            close_capture(&recorder, first);
        for (; asked < SPANS && MIN(spans[asked].last_round + asking->delay, ROUNDS) <= round;
             asked++) {
            struct time_range range = spans[asked].range;
            questions[asked].request.span =
                (struct span_choice){0, true, true, range.from, range.to};
            questions[asked].request.future = asking->future;
            ask(first, &questions[asked]);
        }
        for (int i = 0; i < asked; i++) {
            bool is_decoded = round > spans[i].last_round;
            if (!spans[i].expected || (!is_decoded && asking->future == SPAN_IS_AWAITED))
                continue;
            if (!collectors[i])
                collectors[i] = start_from_answer(&recorder, &questions[i]);
            pass_update(collectors[i]->pass);
            if (is_decoded) {
                g_autofree char *actual = results_of(collectors[i]);
                g_autofree char *expected = g_steal_pointer(&spans[i].expected);
                assert_same_lines(actual, expected, seed);
            }
        }
    }
    g_assert_null(spans[SPANS - 1].expected);
    int64_t held_from = pass_summarize(first).history.from;
    bool has_wrapped = held_from == NO_TIME || held_from > start_of(1);
    g_assert_cmpint(has_wrapped, ==, asking->history <= SMALL_HISTORY);
    pass_release(first);
    recorder_clear(&recorder);
}

static void test_spans(const void *asking)
{
    for (guint32 seed = 0; seed < seed_count(2); seed++)
        check_spans(asking, seed);
}

static void check_limit(uint64_t history, uint64_t budget)
{
    struct recorder recorder;
    recorder_init(&recorder, 1);
    recorder.fixture.budget.limits[RESOURCE_HISTORY_BYTES] = budget;
    _Atomic uint64_t *used = &recorder.fixture.budget.used[RESOURCE_HISTORY_BYTES];
    struct pass *first = new_first_pass(&recorder, history);
    for (int64_t from = 0; recorder.round < ROUNDS;) {
        feed_round(&recorder, first);
        WAIT_UNTIL(*used <= SMALL_HISTORY);
        struct held_history held = pass_summarize(first).history;
        g_assert_true(held.is_held);
        g_assert_cmpint(held.from, >=, from);
        g_assert_cmpint(held.to, >, start_of(recorder.round) - TURN_TIME);
        from = held.from;
    }
    close_capture(&recorder, first);
    struct held_history held = pass_summarize(first).history;
    g_assert_cmpint(held.from, >, start_of(REMAP_ROUND));
    g_assert_cmpuint(held.bytes, >, SMALL_HISTORY / 4);
    g_assert_cmpuint(held.bytes, <=, *used);
    g_assert_cmpuint(*used, <=, SMALL_HISTORY);
    pass_release(first);
    recorder_clear(&recorder);
}

static void test_the_ring_keeps_within_its_limits(void)
{
    check_limit(SMALL_HISTORY, INT64_MAX);
    check_limit(ENDLESS_HISTORY, SMALL_HISTORY);
}

static void assert_starts(struct pass *pass, struct span_choice span, int64_t from, bool was_cut)
{
    struct question question = {.request.span = span};
    ask_and_wait(pass, &question);
    g_assert_no_error(question.error);
    g_assert_cmpint(question.start->range.from, ==, from);
    g_assert_cmpint(question.start->was_cut, ==, was_cut);
    g_assert_true(question.start->is_complete);
    pass_start_free(question.start);
}

static void assert_refused(struct pass *pass, struct span_choice span, const char *reason)
{
    struct question question = {.request.span = span};
    ask_and_wait(pass, &question);
    g_assert_null(question.start);
    g_assert_error(question.error, FAULT, FAULT_NEEDS_HISTORY);
    g_assert_nonnull(strstr(question.error->message, reason));
    g_error_free(question.error);
}

static void test_spans_at_the_edge_of_what_is_held(void)
{
    struct recorder recorder;
    recorder_init(&recorder, 1);
    struct pass *first = new_first_pass(&recorder, SMALL_HISTORY);
    assert_refused(first, (struct span_choice){.last = 1}, "no decoded trace yet");
    while (recorder.round < ROUNDS)
        feed_round(&recorder, first);
    close_capture(&recorder, first);
    struct held_history held = pass_summarize(first).history;
    int64_t length = held.to - held.from;
    assert_starts(first, (struct span_choice){.has_from = true, .from = held.from}, held.from,
                  false);
    assert_refused(first, (struct span_choice){.has_from = true, .from = held.from - 1},
                   "holds only");
    assert_refused(first, (struct span_choice){.has_to = true, .to = held.from - 1}, "holds only");
    assert_starts(first, (struct span_choice){.last = length}, held.from, false);
    assert_starts(first, (struct span_choice){.last = length + 1}, held.from, true);
    assert_starts(first, (struct span_choice){.last = SPAN_OF_ALL}, held.from, false);
    assert_starts(first, (struct span_choice){0}, held.from, true);
    pass_release(first);
    recorder_clear(&recorder);
}

static void test_without_history_the_past_is_refused(void)
{
    struct recorder recorder;
    recorder_init(&recorder, 1);
    struct pass *first = new_first_pass(&recorder, 0);
    feed_round(&recorder, first);
    g_assert_false(pass_summarize(first).history.is_held);
    g_assert_cmpuint(recorder.fixture.budget.used[RESOURCE_HISTORY_BYTES], ==, 0);
    assert_refused(first, (struct span_choice){.last = ROUND_TIME}, "keeps no history");
    assert_refused(first, (struct span_choice){.has_from = true, .from = start_of(0)},
                   "keeps no history");
    close_capture(&recorder, first);
    pass_release(first);
    recorder_clear(&recorder);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct asking asking;
    } cases[] = {
        {"/spans/closed", {3 << 20, ROUNDS, SPAN_IS_CUT}},
        {"/spans/wrapped", {SMALL_HISTORY, 1, SPAN_IS_CUT}},
        {"/spans/followed", {SMALL_HISTORY, -1, SPAN_IS_FOLLOWED}},
        {"/spans/awaited", {4 << 10, -2, SPAN_IS_AWAITED}},
        {"/spans/followed-without-history", {0, -2, SPAN_IS_FOLLOWED}},
    };
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].asking, test_spans);
    g_test_add_func("/limits", test_the_ring_keeps_within_its_limits);
    g_test_add_func("/edge", test_spans_at_the_edge_of_what_is_held);
    g_test_add_func("/none", test_without_history_the_past_is_refused);
    return g_test_run();
}
