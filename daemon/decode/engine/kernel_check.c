#include "daemon/decode/engine/kernel_check.h"

#include "daemon/base/hot_loop.h"

void kernel_check_image(struct kernel_check *check, const struct image *image)
{
    check->has_met_kernel |= image->sites.list != NULL;
    check->is_in_doubt |= image->sites.is_unpatched || image->sites.lacks_expectation;
}

enum {
    PAIR_BITS = 14
};

/*
 * The exits of calls, each with the word of a run that is known to begin just after it. Reading the
 * blocks for each return would cost more than decoding does. Each thread has its own.
 */
struct known_pairs {
    uint64_t numbers_freed;
    flow_word pairs[1 << PAIR_BITS];
};

static struct known_pairs *own_pairs(void)
{
    static GPrivate own = G_PRIVATE_INIT(g_free);
    if (!g_private_get(&own))
        g_private_set(&own, g_new0(struct known_pairs, 1));
    struct known_pairs *known = g_private_get(&own);
    uint64_t freed = run_numbers_freed;
    if (known->numbers_freed != freed)
        *known = (struct known_pairs){.numbers_freed = freed};
    return known;
}

static inline flow_word pair_of(flow_word call, flow_word word)
{
    return call | (word & ~FLOW_EXIT_BITS);
}

static inline flow_word *slot_of(struct known_pairs *known, flow_word pair)
{
    return &known->pairs[pair * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PAIR_BITS)];
}

/*
 * Checks a return's target, and says whether it is just after the call. It compares offsets, as a
 * word does not say where its run is mapped.
 */
static bool arrive(struct kernel_check *check, uint64_t offset, const struct symbol *symbol,
                   bool after_call)
{
    const struct block *from = flow_last_block(check->returning);
    check->returning = 0;
    flow_word exit = call_stack_return(&check->calls);
    const struct block *call = exit == CALL_UNKNOWN ? NULL : flow_last_block(exit);
    bool is_expected = call && call->offset + call->size == offset;
    if (from->switches_stack || (!is_expected && !after_call))
        check->calls.depth = 0;
    else if (call ? !is_expected : symbol && symbol == from->symbol)
        check->is_in_doubt = true;
    return is_expected;
}

static void take_exception(struct kernel_check *check, const struct place *resume)
{
    if (check->returning)
        arrive(check, resume->offset, resume->symbol, resume->after_call);
    call_stack_push(&check->calls, CALL_UNKNOWN);
}

static void take_run(struct kernel_check *check, struct known_pairs *known, flow_word word)
{
    const struct block *first = flow_run(word)->blocks[0];
    flow_word pair = pair_of(call_stack_peek(&check->calls, 0), word);
    if (check->returning && arrive(check, first->offset, first->symbol, first->after_call))
        *slot_of(known, pair) = pair;
    if (flow_effect(word) == BLOCK_PUSHES)
        call_stack_push(&check->calls, word & FLOW_EXIT_BITS);
    else if (flow_effect(word) != BLOCK_STAYS && flow_last_block(word)->kind == BLOCK_RETURN)
        check->returning = word;
    else if (flow_effect(word) == BLOCK_LEAVES_STACK)
        call_stack_leave_exception(&check->calls);
}

/*
 * The same for as long as calls and returns pair up as they have before. It returns the next word.
 * Calls and returns come in no order that a processor could guess, so it has no branch for them.
 */
static HOT_LOOP const flow_word *take_plain_runs(struct kernel_check *check,
                                                 struct known_pairs *known, const flow_word *first,
                                                 const flow_word *end)
{
    if (flow_effect(check->returning) == BLOCK_LEAVES_STACK)
        return first;
    uint64_t *calls = check->calls.returns;
    size_t depth = check->calls.depth;
    uint64_t pops = -(uint64_t)(check->returning != 0); /* all ones or none */
    const flow_word *word = first;
    for (; word < end; word++) {
        flow_word run = *word;
        flow_word pair = pair_of(calls[depth], run);
        if (G_UNLIKELY(flow_word_is_event(run) || flow_effect(run) == BLOCK_LEAVES_STACK) ||
            G_UNLIKELY((*slot_of(known, pair) ^ pair) & pops))
            break;
        size_t next_depth = depth + pops + (flow_effect(run) & BLOCK_PUSHES);
        if (G_UNLIKELY(next_depth > CALL_STACK_SIZE))
            break;
        calls[depth + pops + 1] = run & FLOW_EXIT_BITS; /* above the top, unless it is pushed */
        depth = next_depth;
        pops = -(uint64_t)(flow_effect(run) >= BLOCK_POPS);
    }
    check->calls.depth = (unsigned)depth;
    if (word > first)
        check->returning = pops ? word[-1] : 0;
    return word;
}

static void forget_calls(struct kernel_check *check)
{
    check->calls.depth = 0;
    check->returning = 0;
}

void kernel_check_words(struct kernel_check *check, const struct flow *flow, size_t end,
                        bool are_privileged)
{
    size_t first = check->checked_words;
    check->checked_words = end;
    if (!are_privileged || !check->has_met_kernel || check->is_in_doubt) {
        forget_calls(check);
        return;
    }
    struct known_pairs *known = own_pairs();
    const flow_word *last = flow->words + end;
    for (const flow_word *word = flow->words + first;
         (word = take_plain_runs(check, known, word, last)) < last; word++) {
        if (!flow_word_is_event(*word))
            take_run(check, known, *word);
        else if (flow_event_of(flow, *word)->type == FLOW_EXCEPTION)
            take_exception(check, &flow_event_of(flow, *word)->exception.resume);
    }
}

void kernel_check_gap(struct kernel_check *check, enum gap_reason reason, bool is_privileged)
{
    forget_calls(check);
    check->is_in_doubt |= is_privileged && (reason == GAP_WRONG_IMAGE || reason == GAP_DAMAGED ||
                                            reason == GAP_ELIDED);
}
