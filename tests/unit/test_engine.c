/*
 * The engine under a made-up protocol, which shares nothing with CoreSight. Its trace is text:
 *
 *   S     a sync point
 *   y n   one decision: taken, or not
 *   Y     two taken ones
 *   0-9   an address: that of the program's instruction with this index
 *   ?     an address with no code
 *   i     an interrupt, and then the index of the instruction that it came before
 */
#include "daemon/decode/decoder.h"
#include "daemon/decode/engine/fast_path.h"
#include "tests/unit/small_program.h"

enum way {
    BY_FOLLOWER,
    BY_LINKS,
    BY_RUNS,
    SPARING_DIRECT_BRANCHES, /* as Intel PT does, it spends no decision on them */
};

struct toy_config {
    enum way way;
    unsigned return_stack_size;
};

struct toy {
    struct follower follower; /* first */
    struct flow_writer *writer;
    struct toy_config config;
    bool is_in_sync;
};

static const uint32_t decisions[256] = {['n'] = 2, ['y'] = 3, ['Y'] = 7};
static unsigned runs_taken;

static struct code_address address_of(uint8_t byte)
{
    return (struct code_address){byte == '?' ? 0x9000 : PROGRAM + 4U * (byte - '0'), ARM_A64};
}

static void *create(const struct unit *unit, struct flow_writer *writer)
{
    struct toy *toy = g_new0(struct toy, 1);
    toy->writer = writer;
    memcpy(&toy->config, unit->config, sizeof toy->config);
    return toy;
}

static void lose_sync(struct follower *follower)
{
    ((struct toy *)follower)->is_in_sync = false;
}

static void reset(void *state)
{
    struct toy *toy = state;
    struct follower_setup setup = {toy->config.return_stack_size, .lose_sync = lose_sync};
    follower_init(&toy->follower, toy->writer, &setup);
    toy->is_in_sync = false;
}

static void take_sync_point(struct toy *toy)
{
    if (!toy->is_in_sync)
        reset(toy);
    toy->is_in_sync = true;
    follower_set_thread(&toy->follower, PROGRAM_PID, (struct privilege){PRIVILEGE_USER, NO_DOMAIN});
    follower_take_sync_point(&toy->follower);
}

static void pass_direct_branches(struct follower *follower)
{
    for (const struct block *block = NULL;
         (block = follower_find_branch(follower)) && !block->conditional && !block->indirect;)
        follower_add_block(follower, block, true);
}

static void take_decisions(struct toy *toy, const uint8_t *at)
{
    struct follower *follower = &toy->follower;
    if (toy->config.way == BY_LINKS || toy->config.way == BY_RUNS) {
        struct fast_path path;
        fast_path_load(&path, follower);
        fast_path_take_decisions(&path, follower, decisions[*at], at,
                                 toy->config.return_stack_size > 0);
        fast_path_store(&path, follower, at);
        return;
    }
    for (uint32_t rest = decisions[*at]; rest > 1; rest >>= 1) {
        if (toy->config.way == SPARING_DIRECT_BRANCHES)
            pass_direct_branches(follower);
        follower_take_decision(follower, rest & 1);
    }
}

static const uint8_t *take_runs(struct follower *follower, const uint8_t *at, const uint8_t *end)
{
    struct run_loop loop;
    if (!run_loop_may_begin(follower) || !run_loop_begin(&loop, follower, decisions))
        return at;
    while (end - at >= 2 && run_loop_rounds_left(&loop) > 0) {
        bool has_address = g_ascii_isdigit(*at);
        if (has_address == (loop.next != NULL) ||
            (has_address && !run_loop_take_address(&loop, address_of(*at))))
            break;
        uint32_t packets = 0;
        for (ptrdiff_t i = 0; i < MIN(4, end - at - has_address) && decisions[at[has_address + i]];
             i++)
            packets |= (uint32_t)at[has_address + i] << 8 * i;
        const struct cached_run *run = run_loop_find(&loop, packets);
        if (!run)
            break;
        run_loop_append(&loop, run);
        at += has_address + run->packets;
        runs_taken++;
    }
    run_loop_end(&loop);
    return at;
}

/* Returns the next packet. */
static const uint8_t *take_packet(struct toy *toy, const uint8_t *at)
{
    struct follower *follower = &toy->follower;
    if (toy->is_in_sync && decisions[*at]) {
        take_decisions(toy, at);
        return at + 1;
    }
    follower_settle(follower);
    if (*at == 'S') {
        take_sync_point(toy);
    } else if (!toy->is_in_sync) {
        flow_writer_skip(toy->writer, 1);
    } else if (*at == 'i') {
        struct code_address resume = address_of(*++at);
        follower_walk_to(follower, resume.address);
        flow_writer_add_exception(toy->writer, EXCEPTION_ASYNCHRONOUS, 0,
                                  &(struct place){.ip = resume.address});
        follower_enter_handler(follower, resume);
    } else {
        follower_take_address(follower, address_of(*at));
    }
    return at + 1;
}

static void decode(void *state, const uint8_t *bytes, size_t size, bool goes_on G_GNUC_UNUSED)
{
    struct toy *toy = state;
    follower_start_chunk(&toy->follower, bytes);
    for (const uint8_t *at = bytes; at < bytes + size;) {
        at = take_packet(toy, at);
        if (toy->config.way == BY_RUNS)
            at = take_runs(&toy->follower, at, bytes + size);
    }
    follower_settle(&toy->follower);
}

static const struct decoder_type toy_type = {"toy", .create = create, .destroy = g_free,
                                             .reset = reset, .decode = decode};

/* Decodes the trace, as one chunk for each of its parts between bars. Returns their flows as text.
 */
static char *decode_text(struct toy_config config, const char *trace)
{
    struct trace_origin origin = origin_with_program();
    struct unit unit = {0};
    memcpy(unit.config, &config, sizeof config);
    struct decoder *decoder = decoder_new(&toy_type, &unit);
    g_auto(GStrv) chunks = g_strsplit(trace, "|", 0);
    GString *text = g_string_new(NULL);
    for (char **chunk = chunks; *chunk; chunk++) {
        struct decoder_input input = {origin, (const uint8_t *)*chunk, strlen(*chunk),
                                      chunk > chunks, chunk[1] != NULL};
        struct flow *flow = decoder_run(decoder, &input);
        g_autofree char *described = describe_flow(flow);
        g_string_append(text, described);
        flow_free(flow);
    }
    decoder_free(decoder);
    machine_free(origin.machine);
    return g_string_free(text, false);
}

static void check(enum way way, unsigned return_stack_size, const char *trace, const char *expected)
{
    g_autofree char *actual = decode_text((struct toy_config){way, return_stack_size}, trace);
    g_assert_cmpstr(actual, ==, expected);
}

static void test_decisions_and_addresses(const void *user_data)
{
    enum way way = GPOINTER_TO_INT(user_data);
    check(way, 0, "S0Y2yY2nY", "[7 app 1000! 1020! 1008! 1000! 1020! 1008 1010! 1018!]");
    check(way, 0, "S0y|y2|n", "[7 app 1000!][7 app 1020!][7 app 1008]");
    check(way, 0, "S0i18y1y", "[7 app 1000 exception:1004 1020! 1004!]");
}

static void test_gaps(const void *user_data)
{
    enum way way = GPOINTER_TO_INT(user_data);
    check(way, 0, "S8y?yyn2n", "[7 app 1020!](missing_image)[7 app 1008]");
    /* A return with no address; a call that is not taken; and code that cannot run. */
    check(way, 0, "S8yy2n", "[7 app 1020!](damaged)[7 app 1008]");
    check(way, 0, "S0ny2yS8y", "[7 app 1000](wrong_image)[7 app 1020!]");
    check(way, 0, "S5y2yS8y", "(wrong_image)[7 app 1020!]");
}

static void test_return_stack(const void *user_data)
{
    enum way way = GPOINTER_TO_INT(user_data);
    check(way, 64, "S0YyYn", "[7 app 1000! 1020! 1008! 1000! 1020! 1008]");
    /* Code that is missing may have pushed anything. */
    check(way, 64, "S0Y?y8yy", "[7 app 1000! 1020!](missing_image)[7 app 1020!](elided)");
    /* The unit empties its stack at a sync point. */
    check(way, 64, "S0yS8yy", "[7 app 1000! 1020!](damaged)");
}

static void test_size_of_return_stack(void)
{
    struct return_stack stack = {.size = 3};
    for (uint64_t address = 1; address <= 100; address++)
        return_stack_push(&stack, (struct code_address){address, ARM_A64});
    struct code_address entry;
    for (uint64_t address = 100; address > 97; address--)
        g_assert_true(return_stack_pop(&stack, &entry) && entry.address == address);
    g_assert_false(return_stack_pop(&stack, &entry));
}

static void test_sparing_direct_branches(void)
{
    check(SPARING_DIRECT_BRANCHES, 64, "S0yyyny",
          "[7 app 1000! 1020! 1008! 1000! 1020! 1008 1010! 1018!]");
}

static void test_runs_are_as_the_follower_has_it(void)
{
    g_autoptr(GString) trace = g_string_new("S0Y");
    for (unsigned i = 0; i < 3000; i++)
        g_string_append(trace, i % 7 == 0 ? "2nY0Y" : i % 3 == 0 ? "2Yy" : "2yY");
    g_autofree char *slow = decode_text((struct toy_config){BY_FOLLOWER, 0}, trace->str);
    g_assert_null(strchr(slow, '('));
    runs_taken = 0;
    check(BY_RUNS, 0, trace->str, slow);
    g_assert_cmpuint(runs_taken, >, 3000);
}

int main(int argc, char **argv)
{
    static const char *const ways[] = {"follower", "links", "runs"};
    g_test_init(&argc, &argv, NULL);
    for (enum way way = BY_FOLLOWER; way <= BY_RUNS; way++) {
        g_autofree char *basic = g_strdup_printf("/%s/decisions-and-addresses", ways[way]);
        g_autofree char *gaps = g_strdup_printf("/%s/gaps", ways[way]);
        g_test_add_data_func(basic, GINT_TO_POINTER(way), test_decisions_and_addresses);
        g_test_add_data_func(gaps, GINT_TO_POINTER(way), test_gaps);
    }
    g_test_add_data_func("/follower/return-stack", GINT_TO_POINTER(BY_FOLLOWER), test_return_stack);
    g_test_add_data_func("/links/return-stack", GINT_TO_POINTER(BY_LINKS), test_return_stack);
    g_test_add_func("/size-of-return-stack", test_size_of_return_stack);
    g_test_add_func("/sparing-direct-branches", test_sparing_direct_branches);
    g_test_add_func("/runs/as-the-follower-has-it", test_runs_are_as_the_follower_has_it);
    return g_test_run();
}
