/*
 * Batches against the follower taking one item at a time, on random code. The follower makes up the
 * trace as it goes, with some damage. That trace, in batches, must then give the same flow.
 */
#include "daemon/decode/engine/batch_follower.h"
#include "daemon/decode/engine/run_cache.h"
#include "tests/unit/random_code.h"
#include "tests/unit/twins.h"

#include <string.h>

enum {
    HORIZON = 1 << 30,
    PLENTY = 1 << 30,
};

enum block_budget {
    AMPLE,
    HALF_SPENT, /* no run can be added */
    SPENT,      /* nor can a block */
};

struct conditions {
    struct code_shape code;
    unsigned return_stack_size;
    int timestamp_odds; /* one decision in this many has one; 0 for none */
    int upset_odds;     /* the same for damage, exceptions, sync points and so on */
    int decisions;
    bool has_clock;
    bool waits_are_traced;
    enum block_budget block_budget;
    bool tags_come_round;
};

struct item {
    enum item_type {
        DECISION,
        TARGET,
        TIMESTAMP,
        /* A batch cannot hold the rest. */
        SYNC,
        THREAD,
        PAUSE,
        INTERRUPT,
    } type;
    uint32_t byte;  /* decisions may share one */
    uint64_t value; /* whether it is taken, or its address, counter or thread */
    enum instruction_set mode;
};

/* A machine, and a follower in it. */
struct decoding {
    const struct conditions *conditions;
    struct budget budget;
    struct trace_origin origin;
    struct flow_writer *writer;
    struct follower follower;
};

static void ignore_lost_sync(struct follower *follower G_GNUC_UNUSED)
{
}

static void reset_follower(struct decoding *decoding)
{
    const struct conditions *conditions = decoding->conditions;
    follower_init(&decoding->follower, decoding->writer,
                  &(struct follower_setup){conditions->return_stack_size,
                                           conditions->waits_are_traced,
                                           .lose_sync = ignore_lost_sync});
}

static void start(struct decoding *decoding)
{
    flow_writer_reset(decoding->writer);
    flow_writer_start(decoding->writer, &decoding->origin, 100);
    reset_follower(decoding);
}

static struct flow *finish(struct decoding *decoding, const GArray *items)
{
    decoding->follower.cursor->byte = g_array_index(items, struct item, items->len - 1).byte + 1;
    follower_settle(&decoding->follower);
    return flow_writer_finish(decoding->writer);
}

static void take_item(struct decoding *decoding, const struct item *item)
{
    struct follower *follower = &decoding->follower;
    struct code_address address = {item->value, item->mode};
    follower->cursor->byte = item->byte;
    if (item->type == TIMESTAMP)
        flow_writer_announce_timestamp(decoding->writer, item->value);
    follower_settle(follower);
    if (item->type == SYNC && follower->has_lost_sync)
        reset_follower(decoding);
    if (follower->has_lost_sync)
        return;
    switch (item->type) {
    case DECISION:
        follower_take_decision(follower, item->value);
        break;
    case TARGET:
        follower_take_address(follower, address);
        break;
    case TIMESTAMP:
        flow_writer_add_timestamp(decoding->writer, item->value);
        break;
    case SYNC:
        follower_take_sync_point(follower);
        G_GNUC_FALLTHROUGH;
    case THREAD:
        follower_set_thread(follower, (int32_t)item->value,
                            (struct privilege){PRIVILEGE_USER, NO_DOMAIN});
        break;
    case PAUSE:
        flow_writer_add_gap(decoding->writer, GAP_STOPPED, 0);
        follower_forget_address(follower);
        break;
    case INTERRUPT:
        flow_writer_add_exception(
            decoding->writer, EXCEPTION_ASYNCHRONOUS, 0,
            &(struct place){.ip = address.address, .mode = (uint8_t)address.mode});
        follower_enter_handler(follower, address);
        break;
    }
}

/* What makes up a trace. */
struct author {
    struct decoding *decoding;
    GRand *random;
    GArray *items;
    uint32_t byte;
    unsigned decisions_in_byte;
    uint64_t counter;
};

static bool by_chance(const struct author *author, int odds)
{
    return odds > 0 && g_rand_int_range(author->random, 0, odds) == 0;
}

static bool is_upset(const struct author *author)
{
    return by_chance(author, author->decoding->conditions->upset_odds);
}

static const struct item *note_item(struct author *author, struct item item)
{
    bool shares_byte =
        item.type == DECISION && author->decisions_in_byte % 24 != 0 && !by_chance(author, 12);
    author->decisions_in_byte = shares_byte ? author->decisions_in_byte + 1 : item.type == DECISION;
    item.byte = author->byte += !shares_byte;
    g_array_append_val(author->items, item);
    return &g_array_index(author->items, struct item, author->items->len - 1);
}

static void write_item(struct author *author, struct item item)
{
    if (item.type == SYNC || !author->decoding->follower.has_lost_sync)
        take_item(author->decoding, note_item(author, item));
}

static void write_target(struct author *author, struct code_address target)
{
    write_item(author, (struct item){TARGET, .value = target.address, .mode = target.mode});
}

/* There are few, so that the same runs come again. */
static struct code_address random_target(const struct author *author)
{
    const struct code_shape *shape = &author->decoding->conditions->code;
    int mapping = g_rand_int_range(author->random, 0, shape->mappings + is_upset(author));
    int slot = g_rand_int_range(author->random, 0, 16) * (CODE_SLOTS / 16) + 20;
    return (struct code_address){CODE_BASE + CODE_SPACING * mapping + 4 * slot,
                                 mode_of_slot(shape, slot)};
}

static void write_timestamps(struct author *author)
{
    while (by_chance(author, author->decoding->conditions->timestamp_odds)) {
        author->counter += (uint64_t)g_rand_int_range(author->random, 0, 40);
        const uint64_t odd[] = {0, author->counter / 2, author->counter - 1, 2 * (uint64_t)HORIZON};
        uint64_t counter = is_upset(author) ? odd[g_rand_int(author->random) % G_N_ELEMENTS(odd)]
                                            : author->counter;
        write_item(author, (struct item){TIMESTAMP, .value = counter});
    }
}

static void write_upset(struct author *author)
{
    const struct follower *follower = &author->decoding->follower;
    enum item_type type = g_rand_int_range(author->random, DECISION, INTERRUPT + 1);
    bool is_known = follower->where == WHERE_KNOWN;
    if (type == TARGET)
        write_target(author, random_target(author));
    else if (type == TIMESTAMP && is_known) /* an address that says nothing new */
        write_target(author, follower->next);
    else if (type == INTERRUPT && is_known)
        write_item(author, (struct item){type, 0, follower->next.address, follower->next.mode});
    else if (type == DECISION)
        write_item(author, (struct item){DECISION, .value = false});
    else if (type != TIMESTAMP && type != INTERRUPT)
        write_item(author, (struct item){type, .value = PROGRAM_PID + by_chance(author, 2)});
}

static void write_target_if_needed(struct author *author)
{
    const struct follower *follower = &author->decoding->follower;
    enum follower_state where = follower->where;
    if (where == WHERE_AFTER_BLOCK) {
        flow_word last = follower->cursor->out[-1];
        where = flow_ends_taken(last) && flow_last_block(last)->indirect ? WHERE_AFTER_BRANCH
                                                                         : WHERE_KNOWN;
    }
    bool is_predicted =
        where == WHERE_AFTER_BRANCH && follower->returns.depth > 0 && !by_chance(author, 4);
    if (where == WHERE_UNKNOWN && by_chance(author, 3))
        return;
    if (where != WHERE_KNOWN && !is_predicted && !is_upset(author))
        write_target(author, random_target(author));
}

/* This is follower_take_decision(), but it decides once it has seen the branch. */
static void write_decision(struct author *author)
{
    struct follower *follower = &author->decoding->follower;
    if (follower->has_lost_sync)
        return;
    struct item *item = (struct item *)note_item(author, (struct item){.type = DECISION});
    follower->cursor->byte = item->byte;
    const struct block *block = follower_find_branch(follower);
    if (!block)
        return;
    bool is_usual = !by_chance(author, author->decoding->conditions->code.is_branchy ? 2 : 10);
    item->value = !block->may_fall_through || (block->offset / 4 % 3 == 0) == is_usual;
    follower_add_block(follower, block, item->value);
}

/* Returns the follower's flow. */
static struct flow *make_up_trace(struct decoding *decoding, guint32 seed, int decisions,
                                  GArray *items)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct author author = {decoding, random, items, .counter = 1000};
    start(decoding);
    for (int i = 0; i < decisions; i++) {
        if (!decoding->follower.has_thread)
            write_item(&author, (struct item){SYNC, .value = PROGRAM_PID});
        write_timestamps(&author);
        write_target_if_needed(&author);
        write_timestamps(&author);
        if (is_upset(&author))
            write_upset(&author);
        else
            write_decision(&author);
    }
    return finish(decoding, items);
}

static uint16_t decision_bytes[BATCH_MAX_DECISIONS];

static void find_decision(const struct batch *batch G_GNUC_UNUSED, struct batch_position *at,
                          uint32_t decision)
{
    g_assert_cmpuint(at->byte, <=, decision_bytes[decision]);
    at->byte = decision_bytes[decision];
}

static uint32_t add_to_list(struct batch_list *list, const struct batch *batch, uint32_t byte)
{
    list->bytes[list->count] = (uint16_t)byte;
    list->decisions[list->count] = (uint16_t)batch->decision_count;
    return list->count++;
}

/* Returns the first item that it has left out. */
static const struct item *fill_batch(struct batch *batch, const struct item *item,
                                     const struct item *end, uint32_t size)
{
    batch->first_byte = item->byte;
    batch->find_decision = find_decision;
    batch->decision_count = batch->targets.count = batch->timestamps.count = 0;
    batch->timestamps_go_back = false;
    for (; item < end && item->type < SYNC && item->byte < batch->first_byte + size; item++) {
        uint32_t byte = item->byte - batch->first_byte;
        if (item->type == DECISION) {
            /* The bits after the last are left as they were, since nothing may depend on them. */
            uint32_t index = batch->decision_count++;
            batch->decisions[index / 8] &= (uint8_t) ~(1 << index % 8);
            batch->decisions[index / 8] |= (uint8_t)(item->value << index % 8);
            decision_bytes[index] = (uint16_t)byte;
        } else if (item->type == TARGET) {
            batch->target_values[add_to_list(&batch->targets, batch, byte)] =
                item->value | (item->mode == ARM_T32);
        } else {
            uint32_t index = add_to_list(&batch->timestamps, batch, byte);
            batch->counters[index] = item->value;
            batch->timestamps_go_back |= index > 0 && item->value < batch->counters[index - 1];
        }
    }
    return item;
}

static struct flow *follow_in_batches(struct decoding *decoding, const GArray *items,
                                      uint32_t batch_size)
{
    struct batch *batch = batch_follower_own_batch();
    bool is_aarch32 = decoding->conditions->code.is_aarch32;
    batch->modes[0] = is_aarch32 ? ARM_A32 : ARM_A64;
    batch->modes[1] = is_aarch32 ? ARM_T32 : ARM_A64;
    start(decoding);
    const struct item *end = &g_array_index(items, struct item, items->len);
    for (const struct item *item = (const struct item *)items->data; item < end;) {
        if (item->type >= SYNC) {
            take_item(decoding, item++);
            continue;
        }
        item = fill_batch(batch, item, end, batch_size);
        batch_follower_follow(&decoding->follower, batch);
    }
    return finish(decoding, items);
}

/* A line for each block, event and stamp. The words that they are in may differ. */
static void describe_words(const struct flow *flow, const struct flow_execution *execution,
                           GString *text)
{
    const struct flow_stamp *stamp = flow->stamps + execution->stamp;
    uint32_t instructions = execution->instructions_before;
    const char *path = "";
    uint64_t bias = 0;
    describe_stamps(&stamp, execution->first, instructions, text);
    for (uint32_t i = execution->first; i < execution->end; i++) {
        flow_word word = flow->words[i];
        const struct run *run = flow_word_is_event(word) ? NULL : flow_run(word);
        g_assert_true(!run || word == flow_word_of_run(run, flow_ends_taken(word)));
        for (unsigned j = 0; run && j < run->count; j++) {
            const struct block *block = run->blocks[j];
            bool taken = flow_run_is_taken(word, run, j);
            g_assert_true(block->function == run->blocks[0]->function);
            g_assert_true(j + 1 == run->count || !taken ||
                          (block->kind == BLOCK_JUMP && !block->indirect));
            g_string_append_printf(text, "\n%s %" PRIx64 " %x%s", path, block->offset + bias,
                                   block->variant, taken ? "!" : "");
            describe_stamps(&stamp, i + 1, instructions += block->instructions, text);
        }
        const struct flow_event *event = run ? NULL : flow_event_of(flow, word);
        if (event && event->type == FLOW_CODE) {
            path = event->code.dso->path.text;
            bias = event->code.bias;
        } else if (event) {
            g_string_append(text, "\nexception");
        }
        describe_stamps(&stamp, i + 1, instructions, text);
    }
    g_assert_cmpuint(stamp->words, ==, FLOW_CLOSING_STAMP);
    g_assert_cmpuint(stamp->instructions, ==, instructions);
}

/* Frees the flow. */
static char *describe_all(struct flow *flow)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < flow->slices->len; i++) {
        const struct flow_slice *slice = &g_array_index(flow->slices, struct flow_slice, i);
        g_string_append_printf(text, "\nbyte %u time %" PRId64 " stamp %" PRIu64, slice->byte,
                               slice->time, slice->stamp);
        if (slice->is_gap) {
            g_string_append_printf(text, " %s at %" PRIx64 " for %" PRIu64,
                                   gap_reason_name(slice->gap.reason), slice->gap.place.ip,
                                   slice->gap.bytes);
            continue;
        }
        describe_words(flow, &slice->execution, text);
        g_string_append_printf(text, "\nthread %d goes on at %" PRIx64 " after %" PRId64,
                               slice->view.thread->tid, slice->execution.next_ip,
                               slice->execution.last_dated);
    }
    g_string_append_printf(text, "\n%" PRIu64 " instructions, %" PRIu64 " branches",
                           flow->counts.instructions, flow->counts.branches);
    flow_free(flow);
    return g_string_free(text, false);
}

/* Makes the cache's tags come round within the next few ranges. */
static void use_up_tags(unsigned left)
{
    static struct image image = {.serial = UINT64_MAX};
    static struct mapped_range range = {.image = &image};
    struct run_cache *cache = run_cache_get();
    while ((cache->last_tag + left + 1) % (1 << RUN_KEY_TAG_BITS) != 0) {
        range.size++;
        run_cache_tag(cache, &range, &(struct follower_setup){0});
    }
}

static void decoding_init(struct decoding *decoding, const struct conditions *conditions,
                          guint32 seed)
{
    static const struct trace_clock clock = {.shift = 1, .mult = 1, .mask = UINT64_MAX};
    *decoding = (struct decoding){
        conditions, {.limits = {[0 ... RESOURCE_COUNT - 1] = PLENTY}}, .writer = flow_writer_new()};
    decoding->origin = (struct trace_origin){
        machine_with_random_code(seed, &conditions->code, &decoding->budget),
        conditions->has_clock ? &clock : NULL,
        .timed = true,
        .tid = NO_ID,
        .buffer = {HORIZON, CODE_REMAP_TIME + 1, HORIZON},
    };
    if (conditions->block_budget == AMPLE)
        return;
    /* Another trace leaves the images with some of their blocks and runs. */
    g_autoptr(GArray) items = g_array_new(false, false, sizeof(struct item));
    flow_free(make_up_trace(decoding, ~seed, 1000, items));
    flow_free(follow_in_batches(decoding, items, BATCH_MAX_BYTES));
    budget_charge(&decoding->budget, RESOURCE_BLOCK_BYTES,
                  conditions->block_budget == SPENT ? PLENTY : PLENTY / 2);
}

static void decoding_clear(struct decoding *decoding)
{
    flow_writer_free(decoding->writer);
    machine_free(decoding->origin.machine);
    g_assert_cmpuint(decoding->budget.used[RESOURCE_BLOCK_BYTES] % (PLENTY / 2), ==, 0);
}

/* What the flows from batches had in them, to show that a test reached what it is for. */
struct findings {
    size_t blocks;
    size_t blocks_in_long_runs;
    unsigned most_long_runs; /* that begin with one block */
};

static void add_findings(struct findings *findings, const struct flow *flow)
{
    for (const flow_word *word = flow->words; word < flow->words + flow->word_count; word++) {
        if (flow_word_is_event(*word))
            continue;
        const struct run *run = flow_run(*word);
        findings->blocks += run->count;
        findings->blocks_in_long_runs += run->count > 1 ? run->count : 0;
        findings->most_long_runs = MAX(findings->most_long_runs, run->blocks[0]->long_runs);
    }
}

static void check(const struct conditions *conditions, guint32 seed, struct findings *findings)
{
    struct decoding decoding;
    decoding_init(&decoding, conditions, seed);
    g_autoptr(GArray) items = g_array_new(false, false, sizeof(struct item));
    g_autofree char *expected =
        describe_all(make_up_trace(&decoding, seed, conditions->decisions, items));
    decoding_clear(&decoding);

    /* The first time, the images have no blocks and the cache has nothing for them. */
    decoding_init(&decoding, conditions, seed);
    if (conditions->tags_come_round)
        use_up_tags(seed % 4);
    const uint32_t batch_sizes[] = {BATCH_MAX_BYTES, 1 + seed * seed % 61, BATCH_MAX_BYTES};
    for (size_t i = 0; i < G_N_ELEMENTS(batch_sizes); i++) {
        struct flow *flow = follow_in_batches(&decoding, items, batch_sizes[i]);
        add_findings(findings, flow);
        g_autofree char *actual = describe_all(flow);
        assert_same_lines(actual, expected, seed);
    }
    decoding_clear(&decoding);
}

/* Whatever the conditions leave at zero varies with the seed. */
static struct findings check_seeds(struct conditions base, guint32 seeds)
{
    static const unsigned stack_sizes[] = {0, 16, 0, 2, 0, RETURN_STACK_MAX_SIZE};
    static const int mappings[] = {1, 2, 4, 7, ADDRESS_CACHE_RANGES + 4};
    struct findings findings = {0};
    for (guint32 seed = 0; seed < seeds; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct conditions conditions = base;
        conditions.code.is_aarch32 = g_rand_int_range(random, 0, 3) == 0;
        conditions.waits_are_traced = g_rand_boolean(random);
        conditions.has_clock = g_rand_int_range(random, 0, 4) > 0;
        conditions.return_stack_size = stack_sizes[seed % G_N_ELEMENTS(stack_sizes)];
        conditions.code.mappings = base.code.mappings ?: mappings[seed % G_N_ELEMENTS(mappings)];
        conditions.decisions = base.decisions ?: 3000;
        check(&conditions, seed, &findings);
    }
    g_assert_cmpuint(findings.blocks_in_long_runs, >, findings.blocks / 10);
    return findings;
}

static void test_conditions(const void *conditions)
{
    check_seeds(*(const struct conditions *)conditions, seed_count(18));
}

static void test_runs_from_one_block_are_limited(void)
{
    struct conditions branchy = {.code = {.is_branchy = true, .mappings = 1}, .decisions = 100000};
    g_assert_cmpuint(check_seeds(branchy, 1).most_long_runs, ==, 128);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        struct conditions conditions;
    } cases[] = {
        {"/no-timestamps", {.upset_odds = 1000}},
        {"/sparse-timestamps", {.timestamp_odds = 100, .upset_odds = 1000}},
        {"/dense-timestamps", {.timestamp_odds = 3, .upset_odds = 1000}},
        {"/many-upsets", {.timestamp_odds = 20, .upset_odds = 25}},
        {"/branchy", {.code.is_branchy = true, .timestamp_odds = 60, .upset_odds = 2000}},
        {"/half-spent", {.timestamp_odds = 30, .upset_odds = 1000, .block_budget = HALF_SPENT}},
        {"/spent", {.timestamp_odds = 30, .upset_odds = 1000, .block_budget = SPENT}},
        {"/tags-come-round", {.upset_odds = 1000, .tags_come_round = true}},
    };
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].conditions, test_conditions);
    g_test_add_func("/limit-of-runs", test_runs_from_one_block_are_limited);
    return g_test_run();
}
