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
#include "daemon/decode/engine/batch_follower.h"
#include "tests/unit/small_program.h"

enum way {
    BY_FOLLOWER,
    BY_SHORT_BATCHES, /* of one packet each */
    BY_BATCHES,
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
static unsigned long_runs; /* how many words have had more than one block */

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

static void take_decisions(struct toy *toy, uint8_t packet)
{
    for (uint32_t rest = decisions[packet]; rest > 1; rest >>= 1) {
        if (toy->config.way == SPARING_DIRECT_BRANCHES)
            pass_direct_branches(&toy->follower);
        follower_take_decision(&toy->follower, rest & 1);
    }
}

static void find_decision(const struct batch *batch, struct batch_position *at, uint32_t decision)
{
    for (;; at->byte++) {
        uint32_t count = g_bit_storage(decisions[batch->trace[at->byte]]) - 1;
        if (decision < at->decisions + count)
            return;
        at->decisions += count;
    }
}

/* Returns how many bytes it has taken. */
static uint32_t read_batch(struct batch *batch, size_t available)
{
    batch->find_decision = find_decision;
    batch->modes[0] = batch->modes[1] = ARM_A64;
    batch->decision_count = batch->targets.count = batch->timestamps.count = 0;
    batch->timestamps_go_back = false;
    memset(batch->decisions, 0, sizeof batch->decisions);
    uint32_t size = 0;
    for (; size < MIN(available, BATCH_MAX_BYTES) && !strchr("Si", batch->trace[size]); size++) {
        uint8_t packet = batch->trace[size];
        for (uint32_t rest = decisions[packet]; rest > 1; rest >>= 1, batch->decision_count++)
            batch->decisions[batch->decision_count / 8] |= (rest & 1) << batch->decision_count % 8;
        if (decisions[packet])
            continue;
        uint32_t index = batch->targets.count++;
        batch->targets.bytes[index] = (uint16_t)size;
        batch->targets.decisions[index] = (uint16_t)batch->decision_count;
        batch->target_values[index] = address_of(packet).address;
    }
    return size;
}

/* Returns how many bytes it has taken. */
static uint32_t take_batch(struct toy *toy, const uint8_t *chunk, uint32_t first, size_t available)
{
    struct batch *batch = batch_follower_own_batch();
    batch->trace = chunk + first;
    batch->first_byte = first;
    uint32_t size = read_batch(batch, toy->config.way == BY_SHORT_BATCHES ? 1 : available);
    if (size > 0)
        batch_follower_follow(&toy->follower, batch);
    return toy->is_in_sync ? size : toy->follower.cursor->byte + 1 - first;
}

/* Returns the next packet. */
static const uint8_t *take_packet(struct toy *toy, const uint8_t *at)
{
    struct follower *follower = &toy->follower;
    if (toy->is_in_sync && decisions[*at]) {
        take_decisions(toy, *at);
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
    bool uses_batches = toy->config.way == BY_SHORT_BATCHES || toy->config.way == BY_BATCHES;
    for (const uint8_t *at = bytes; at < bytes + size;) {
        uint32_t byte = toy->follower.cursor->byte = (uint32_t)(at - bytes);
        uint32_t taken =
            uses_batches && toy->is_in_sync ? take_batch(toy, bytes, byte, size - byte) : 0;
        at = taken > 0 ? at + taken : take_packet(toy, at);
    }
    follower_settle(&toy->follower);
}

static const struct decoder_type toy_type = {"toy", .create = create, .destroy = g_free,
                                             .reset = reset, .decode = decode};

/*
 * Decodes the trace, as one chunk for each of its parts between bars. Returns their flows as text.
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
        struct decoder_input input = {origin,         (const uint8_t *)*chunk, strlen(*chunk),
                                      chunk > chunks, chunk[1] != NULL,        0};
        struct flow *flow = decoder_run(decoder, &input);
        g_autofree char *described = describe_flow(flow);
        g_string_append(text, described);
        for (const flow_word *word = flow->words; word < flow->words + flow->word_count; word++)
            long_runs += !flow_word_is_event(*word) && flow_run(*word)->count > 1;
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
    long_runs = 0;
    g_autoptr(GString) trace = g_string_new("S0Y");
    for (unsigned i = 0; i < 3000; i++)
        g_string_append(trace, i % 7 == 0 ? "2nY0Y" : i % 3 == 0 ? "2Yy" : "2yY");
    g_autofree char *slow = decode_text((struct toy_config){BY_FOLLOWER, 0}, trace->str);
    g_assert_null(strchr(slow, '('));
    g_assert_cmpuint(long_runs, ==, 0);
    check(BY_BATCHES, 0, trace->str, slow);
    g_assert_cmpuint(long_runs, >, 1000);
}

int main(int argc, char **argv)
{
    static const char *const ways[] = {"follower", "short-batches", "batches"};
    g_test_init(&argc, &argv, NULL);
    for (enum way way = BY_FOLLOWER; way <= BY_BATCHES; way++) {
        g_autofree char *basic = g_strdup_printf("/%s/decisions-and-addresses", ways[way]);
        g_autofree char *gaps = g_strdup_printf("/%s/gaps", ways[way]);
        g_autofree char *returns = g_strdup_printf("/%s/return-stack", ways[way]);
        g_test_add_data_func(basic, GINT_TO_POINTER(way), test_decisions_and_addresses);
        g_test_add_data_func(gaps, GINT_TO_POINTER(way), test_gaps);
        g_test_add_data_func(returns, GINT_TO_POINTER(way), test_return_stack);
    }
    g_test_add_func("/size-of-return-stack", test_size_of_return_stack);
    g_test_add_func("/sparing-direct-branches", test_sparing_direct_branches);
    g_test_add_func("/batches/as-the-follower-has-it", test_runs_are_as_the_follower_has_it);
    return g_test_run();
}
