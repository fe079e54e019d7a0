/* Replays flow that is made by hand, into a sink that collects the records as text. */
#include "daemon/replay/replayer.h"
#include "tests/unit/made_up_program.h"
#include "tests/unit/replay_switch.h"

enum {
    START_TIME = 1000
};

static const struct thread thread = {.pid = 7, .tid = 7, .cpu = NO_ID};
static const struct name comm = {"test", "test", 4};

struct collector {
    struct sink sink;
    GString *text; /* a line for each record */
    bool pauses_after_each;
};

static void describe_record(GString *line, const struct record *record)
{
    static const char *const types[] = {[RECORD_INSTRUCTION] = "instruction",
                                        [RECORD_BRANCH] = "branch",
                                        [RECORD_CALL] = "call",
                                        [RECORD_GAP] = "gap",
                                        [RECORD_WAIT] = "wait",
                                        [RECORD_ENTRY] = "entry",
                                        [RECORD_CRASH] = "crash"};
    g_string_printf(line, "%d %s", (int)(record->time - START_TIME), types[record->type]);
    append_place(line, record->place);
    switch (record->type) {
    case RECORD_INSTRUCTION:
        g_string_append_printf(line, " period %d", (int)record->period);
        break;
    case RECORD_BRANCH:
        append_place(line, record->branch.target);
        g_string_append(line, record->branch.flags & BRANCH_FLAG_CALL ? " call" : "");
        g_string_append(line, record->branch.flags & BRANCH_FLAG_RETURN ? " return" : "");
        break;
    case RECORD_CALL:
        g_string_append_printf(line, " depth %u instructions %d%s", record->call->depth,
                               (int)record->call->instructions,
                               record->call->return_seen ? " returned" : "");
        break;
    case RECORD_GAP:
        g_string_append_printf(line, " %s dropped %d", gap_reason_name(record->gap->reason),
                               (int)record->gap->dropped);
        break;
    case RECORD_WAIT:
        g_string_append_printf(line, " for %d", (int)record->off_cpu);
        break;
    case RECORD_ENTRY:
        if (record->jumped_from)
            append_place(g_string_append(line, " from"), record->jumped_from);
        break;
    case RECORD_CRASH:
        break;
    }
    for (uint32_t i = 1; record->callchain && i < record->callchain->count; i++)
        append_place(g_string_append(line, " <"), &record->callchain->places[i]);
    for (size_t i = 0; record->last_branches && i < record->last_branches->count; i++) {
        struct taken_branch branch = last_branches_at(record->last_branches, i);
        g_string_append_printf(line, " %c>%c", function_at(branch.from - LOAD_ADDRESS),
                               function_at(branch.to - LOAD_ADDRESS));
    }
}

static void collect(struct sink *sink, const struct record *record)
{
    struct collector *collector = (struct collector *)sink;
    g_assert_true(record->origin->thread == &thread && record->origin->comm == &comm);
    g_autoptr(GString) line = g_string_new(NULL);
    describe_record(line, record);
    g_string_append_printf(collector->text, "%s\n", line->str);
    sink->wants_pause = collector->pauses_after_each;
}

static struct collector collector_of(const struct sink_request *request, GString *text)
{
    return (struct collector){.sink = {.request = request, .put = collect}, .text = text};
}

/* One execution of the blocks, all taken, in which an instruction takes a nanosecond. */
static struct flow *flow_of(const struct block *const *blocks, size_t count)
{
    uint32_t instructions = (uint32_t)count * SLOT_INSTRUCTIONS;
    struct flow_stamp stamps[] = {
        {START_TIME, 0, 0},
        {START_TIME + instructions, instructions, (uint32_t)count + 1},
        {START_TIME + instructions, instructions, FLOW_CLOSING_STAMP},
    };
    struct flow_event event = {FLOW_CODE, .code = program_code};
    struct flow *flow = flow_new();
    flow->stamps = g_memdup2(stamps, sizeof stamps);
    flow->stamp_count = G_N_ELEMENTS(stamps);
    flow->events = g_memdup2(&event, sizeof event);
    flow->event_count = 1;
    flow->words = g_new(flow_word, 1 + count);
    flow->words[flow->word_count++] = flow_word_of_event(0);
    for (size_t i = 0; i < count; i++)
        flow->words[flow->word_count++] = flow_word_of_block(blocks[i], true);
    return flow;
}

/* a calls b, which calls c; both return; and a calls c. */
static struct flow *small_flow(void)
{
    const struct block *blocks[] = {
        block_at('a', 0, CALLS),   block_at('b', 0, CALLS), block_at('c', 0, RETURNS),
        block_at('b', 1, RETURNS), block_at('a', 1, CALLS), block_at('c', 0, RETURNS),
    };
    return flow_of(blocks, G_N_ELEMENTS(blocks));
}

/* As a pass does, attaches again after each pause. Returns how many there were. */
static int take_step(struct replayer *replayer, const struct replay_consumers *consumers,
                     struct step step)
{
    for (int pauses = 0;; pauses++) {
        for (size_t i = 0; i < consumers->sink_count; i++)
            consumers->sinks[i]->wants_pause = false;
        replayer_attach(replayer, consumers);
        bool is_done = replayer_step(replayer, &step);
        replayer_detach(replayer);
        if (is_done)
            return pauses;
    }
}

static struct step execution_step(const struct flow *flow)
{
    return (struct step){
        .type = STEP_EXECUTION,
        .begins_trace = true,
        .flow = flow,
        .slice = {.view = {&thread, &comm},
                  .execution = {.end = (uint32_t)flow->word_count,
                                .is_measured = true,
                                .start = place_at('a', 0)}},
    };
}

static struct step loss_step(void)
{
    return (struct step){
        .type = STEP_GAP,
        .slice = {.is_gap = true, .view = {&thread, &comm}, .gap.reason = GAP_OVERFLOW}};
}

static struct replay_consumers only(struct sink *const *sink)
{
    return (struct replay_consumers){.sinks = sink, .sink_count = 1};
}

/* The records of the small flow and then a loss, which pauses must not change. */
static void assert_records(const char *letters, struct sink_request request, const char *expected)
{
    g_assert_true(itrace_parse(letters, &request.itrace, NULL));
    struct flow *flow = small_flow();
    for (int pauses = 0; pauses <= 1; pauses++) {
        g_autoptr(GString) text = g_string_new(NULL);
        struct collector collector = collector_of(&request, text);
        collector.pauses_after_each = pauses;
        struct sink *sink = &collector.sink;
        struct replay_consumers consumers = only(&sink);
        struct replayer *replayer = replayer_new(&thread, shared_links(), 64);
        bool has_paused = take_step(replayer, &consumers, execution_step(flow)) > 0;
        /* Call records are made many at a time, so this flow is too short for a pause. */
        g_assert_true(has_paused == pauses || (pauses && request.calls));
        take_step(replayer, &consumers, loss_step());
        g_assert_cmpstr(text->str, ==, expected);
        replayer_free(replayer);
    }
    flow_free(flow);
    assert_budget_is_returned();
}

static void test_branches(void)
{
    assert_records("b", (struct sink_request){0},
                   "0 branch - a0\n"
                   "2 branch a0 b0 call\n"
                   "4 branch b0 c0 call\n"
                   "6 branch c0 b1 return\n"
                   "8 branch b1 a1 return\n"
                   "10 branch a1 c0 call\n"
                   "12 branch c0 - return\n"
                   "12 gap - overflow dropped 0\n");
}

static void test_instructions(void)
{
    assert_records("i5ig4l2", (struct sink_request){0},
                   "5 instruction c0 period 5 < b1 < a1 b>c a>b\n"
                   "10 instruction a1 period 5 b>a c>b\n"
                   "12 instruction c0 period 2 < a2 a>c b>a\n"
                   "12 gap - overflow dropped 0\n");
}

static void test_calls(void)
{
    assert_records("e", (struct sink_request){.calls = true},
                   "6 call c0 depth 2 instructions 2 returned\n"
                   "8 call b0 depth 1 instructions 6 returned\n"
                   "12 call c0 depth 1 instructions 2\n"
                   "12 call a0 depth 0 instructions 12\n"
                   "12 gap - overflow dropped 0\n");
}

static void test_filter(void)
{
    struct filter span = {
        .limits_time = true, .time_from = START_TIME + 4, .time_to = START_TIME + 6};
    assert_records("b", (struct sink_request){.filter = span},
                   "4 branch b0 c0 call\n"
                   "6 branch c0 b1 return\n");
}

static void test_drops_are_reported_even_after_a_merge(void)
{
    g_autoptr(GString) text = g_string_new(NULL);
    struct sink_request request = {.id = 1, .itrace.branches = true};
    struct collector collector = collector_of(&request, text);
    struct sink *sink = &collector.sink;
    struct replay_consumers consumers = only(&sink);
    sink->is_dropping = true;
    sink->drop_reason = GAP_SLOW_SUBSCRIBER;
    struct flow *flow = small_flow();
    struct replayer *merged = replayer_new(&thread, shared_links(), 64);
    for (int i = 0; i < 2; i++) {
        struct replayer *replayer = replayer_new(&thread, shared_links(), 64);
        take_step(replayer, &consumers, execution_step(flow));
        replayer_merge(merged, replayer, &comm);
        replayer_free(replayer);
        replayer_freeze(merged);
    }
    g_assert_cmpstr(text->str, ==, "");
    g_assert_cmpuint(sink->dropped, ==, 12);
    g_assert_true(replayer_totals(merged).has_unreported_drops);

    sink->is_dropping = false;
    take_step(merged, &consumers, (struct step){.type = STEP_END});
    g_assert_true(g_str_has_suffix(text->str, " gap - slow_subscriber dropped 12\n"));
    struct replay_totals totals = replayer_totals(merged);
    g_assert_false(totals.has_unreported_drops);
    g_assert_cmpuint(totals.slow_subscriber_gaps, ==, 1);
    g_assert_cmpuint(totals.instructions, ==, 24);
    struct thread_profile *profile = replayer_copy_profile(merged, false);
    g_assert_cmpuint(profile->end, ==, ROOT_NODE + 5);
    g_assert_cmpuint(thread_profile_counts(profile, ROOT_NODE + 1).instructions, ==, 8);

    thread_profile_free(profile);
    replayer_free(merged);
    flow_free(flow);
    assert_budget_is_returned();
}

static void assert_stack(struct saved_stack *saved, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < saved->chain->len; i++)
        append_place(text, &g_array_index(saved->chain, struct place, i));
    g_assert_cmpstr(text->str, ==, expected);
    saved_stack_clear(saved);
}

/* The scope may be NULL. */
static struct replayer *replay_small_flow(const struct filter *scope)
{
    struct flow *flow = small_flow();
    struct replayer *replayer = replayer_new(&thread, shared_links(), 64);
    if (scope)
        replayer_set_scope(replayer, scope);
    take_step(replayer, &(struct replay_consumers){0}, execution_step(flow));
    flow_free(flow);
    return replayer;
}

/* Both are since START_TIME. */
static struct filter times(int from, int to)
{
    return (struct filter){
        .limits_time = true, .time_from = START_TIME + from, .time_to = START_TIME + to};
}

/* That is what lets a query name them with no lock held. */
static void test_copies_outlive_their_replayer(void)
{
    struct filter scopes[] = {times(0, 5), times(3, 8)};
    struct replayer *replayers[] = {replay_small_flow(NULL), replay_small_flow(&scopes[0]),
                                    replay_small_flow(&scopes[1])};
    struct saved_stack latest = replayer_copy_stack(replayers[0]);
    struct saved_stack earlier = replayer_copy_stack(replayers[1]);
    struct thread_profile *profile = replayer_copy_profile(replayers[2], false);
    for (size_t i = 0; i < G_N_ELEMENTS(replayers); i++)
        replayer_free(replayers[i]);

    assert_stack(&latest, "c0 a2");
    assert_stack(&earlier, "c0 b1 a1");
    g_autoptr(GString) text = g_string_new(NULL);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++)
        g_string_append_printf(text, "%c=%d ", function_of_label(profile->nodes[i].label),
                               (int)thread_profile_counts(profile, i).instructions);
    g_assert_cmpstr(text->str, ==, "a=0 b=4 c=2 ");
    g_assert_cmpuint(link_log_length(&profile->links), ==, 0); /* they were not asked for */
    thread_profile_free(profile);
}

static struct flow *random_flow(GRand *random)
{
    const struct block *blocks[2000];
    struct place callers[6];
    size_t depth = 0;
    struct place at = place_at('a', 0);
    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++) {
        char function = function_at(at.offset);
        int slot = slot_at(at.offset);
        enum ending ending = g_rand_int_range(random, CALLS, JUMPS + 1);
        if ((ending == RETURNS && depth == 0) ||
            (ending == CALLS && (depth == G_N_ELEMENTS(callers) || slot == SLOTS - 1)))
            ending = JUMPS;
        blocks[i] = block_at(function, slot, ending);
        if (ending == CALLS)
            callers[depth++] = place_at(function, slot + 1);
        at = ending == RETURNS ? callers[--depth]
                               : place_at((char)g_rand_int_range(random, 'a', 'd'), 0);
    }
    return flow_of(blocks, G_N_ELEMENTS(blocks));
}

/* The records, and then the counts of each context. */
static char *replay_all(const struct flow *flow, const char *letters, bool is_fast)
{
    GString *text = g_string_new(NULL);
    struct sink_request request = {0};
    g_assert_true(itrace_parse(letters, &request.itrace, NULL));
    struct collector collector = collector_of(&request, text);
    struct sink *sink = &collector.sink;
    struct replayer *replayer = replayer_new(&thread, shared_links(), 64);
    fast_path_is_on = is_fast;
    take_step(replayer, &(struct replay_consumers){&sink, .sink_count = 1}, execution_step(flow));
    fast_path_is_on = true;
    struct thread_profile *profile = replayer_copy_profile(replayer, false);
    for (uint32_t i = 0; i < profile->end; i++)
        g_string_append_printf(text, "%d %d %d\n", profile->nodes[i].parent,
                               (int)thread_profile_counts(profile, i).calls,
                               (int)thread_profile_counts(profile, i).instructions);
    thread_profile_free(profile);
    replayer_free(replayer);
    assert_budget_is_returned();
    return g_string_free(text, false);
}

static void test_fast_path_agrees_with_the_slow_one(void)
{
    static const char *const letters[] = {"i37ig8", "i37ig8l4", "bg8"}; /* one for each loop */
    for (guint32 seed = 0; seed < 30; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct flow *flow = random_flow(random);
        g_autofree char *fast = replay_all(flow, letters[seed % G_N_ELEMENTS(letters)], true);
        g_autofree char *slow = replay_all(flow, letters[seed % G_N_ELEMENTS(letters)], false);
        g_assert_cmpstr(fast, ==, slow);
        flow_free(flow);
    }
    g_assert_cmpuint(fast_words_taken, >, 50000);
}

static void test_call_records_pause_in_a_long_flow(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct flow *flow = random_flow(random);
    struct sink_request request = {.calls = true};
    g_autoptr(GString) straight = g_string_new(NULL);
    g_autoptr(GString) paused = g_string_new(NULL);
    for (int pauses = 0; pauses <= 1; pauses++) {
        struct collector collector = collector_of(&request, pauses ? paused : straight);
        collector.pauses_after_each = pauses;
        struct sink *sink = &collector.sink;
        struct replay_consumers consumers = only(&sink);
        struct replayer *replayer = replayer_new(&thread, shared_links(), 64);
        g_assert_cmpint(take_step(replayer, &consumers, execution_step(flow)) > 0, ==, pauses);
        replayer_free(replayer);
    }
    g_assert_cmpstr(paused->str, ==, straight->str);
    flow_free(flow);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    program_init();
    g_test_add_func("/replayer/branches", test_branches);
    g_test_add_func("/replayer/instructions", test_instructions);
    g_test_add_func("/replayer/calls", test_calls);
    g_test_add_func("/replayer/call-pauses", test_call_records_pause_in_a_long_flow);
    g_test_add_func("/replayer/filter", test_filter);
    g_test_add_func("/replayer/drops", test_drops_are_reported_even_after_a_merge);
    g_test_add_func("/replayer/copies", test_copies_outlive_their_replayer);
    g_test_add_func("/replayer/fast-path", test_fast_path_agrees_with_the_slow_one);
    return g_test_run();
}
