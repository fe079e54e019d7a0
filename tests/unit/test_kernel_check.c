/* The check of a kernel's returns, against a model that takes one block at a time. */
#include "daemon/decode/engine/kernel_check.h"
#include "tests/unit/random_thread.h"
#include "tests/unit/twins.h"

struct model {
    struct call_stack calls; /* of offsets, plus one */
    const struct block *returning;
    bool is_in_doubt;
};

/* The made-up program has no symbols, so a return with no known call raises no doubt. */
static void arrive(struct model *model, const struct block *block)
{
    if (!g_steal_pointer(&model->returning))
        return;
    uint64_t expected = call_stack_return(&model->calls);
    if (expected == block->offset + 1)
        return;
    if (block->after_call)
        model->is_in_doubt = expected != CALL_UNKNOWN;
    else
        model->calls.depth = 0;
}

static void take_block(struct model *model, const struct block *block)
{
    if (block->kind == BLOCK_CALL)
        call_stack_push(&model->calls, block->offset + block->size + 1);
    else if (block->kind == BLOCK_RETURN)
        model->returning = block;
    else if (block->kind == BLOCK_EXCEPTION_RETURN)
        call_stack_leave_exception(&model->calls);
}

static void take_word(struct model *model, const struct flow *flow, flow_word word)
{
    const struct run *run = flow_word_is_event(word) ? NULL : flow_run(word);
    for (unsigned i = 0; run && i < run->count && !model->is_in_doubt; i++) {
        arrive(model, run->blocks[i]);
        take_block(model, run->blocks[i]);
    }
    if (!run && flow_event_of(flow, word)->type == FLOW_EXCEPTION && !model->is_in_doubt) {
        uint64_t offset = flow_event_of(flow, word)->exception.resume.offset;
        arrive(model, block_at(function_at(offset), slot_at(offset), JUMPS));
        call_stack_push(&model->calls, CALL_UNKNOWN);
    }
}

static void test_doubt_comes_at_the_same_word(void)
{
    unsigned doubts = 0;
    for (guint32 seed = 0; seed < seed_count(100); seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autoptr(GArray) history = random_history(
            seed, (struct history_shape){1000, .upset_odds = 60, .depth = 3 + (int)seed % 30});
        struct recording recording = recording_of(history, random);
        const struct flow *flow = recording.flow;
        struct kernel_check check = {.has_met_kernel = true};
        struct model model = {0};
        for (size_t end = 1; end <= flow->word_count && !model.is_in_doubt; end++) {
            take_word(&model, flow, flow->words[end - 1]);
            if (!model.is_in_doubt && g_rand_int_range(random, 0, 20) > 0)
                continue;
            kernel_check_words(&check, flow, end - 1, true);
            g_assert_false(check.is_in_doubt);
            kernel_check_words(&check, flow, end, true);
            g_assert_cmpint(check.is_in_doubt, ==, model.is_in_doubt);
        }
        doubts += model.is_in_doubt;
        recording_clear(&recording);
    }
    g_assert_cmpuint(doubts, >, 50);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    program_init();
    g_test_add_func("/doubt", test_doubt_comes_at_the_same_word);
    return g_test_run();
}
