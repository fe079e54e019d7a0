/* The stack's rules one at a time, and then random programs against a plain list of callers. */
#include "tests/unit/made_up_program.h"

enum {
    MAX_DEPTH = 64
};

static struct stack stack;

static enum outcome branch(char function, int slot, enum ending ending, struct place target)
{
    struct transfer transfer = transfer_of(function, slot, ending, target);
    return stack_branch(&stack, &transfer, stack_classify(&transfer));
}

static void call(char function, int slot, char callee)
{
    g_assert_cmpint(branch(function, slot, CALLS, place_at(callee, 0)), ==, OUTCOME_CALLED);
}

static void take_exception(enum exception_kind kind, struct place resume)
{
    uint8_t call_size = kind == EXCEPTION_SYSCALL ? INSTRUCTION_SIZE : 0;
    stack_take_exception(&stack, &(struct flow_exception){kind, call_size, resume});
}

static enum outcome leave_kernel(struct place target)
{
    struct transfer transfer = transfer_of('h', 7, RETURNS_FROM_EXCEPTION, target);
    transfer.from.privileged = true;
    return stack_branch(&stack, &transfer, stack_classify(&transfer));
}

/* The return addresses, innermost first, and then "root" or else "?". */
static char *describe(const struct stack *described)
{
    struct place chain[MAX_DEPTH];
    bool rooted = false;
    uint32_t count = stack_unwind(described, chain, MAX_DEPTH, &rooted);
    GString *text = g_string_new(NULL);
    for (uint32_t i = 0; i < count; i++)
        append_place(text, &chain[i]);
    g_string_append(g_string_append(text, count > 0 ? " " : ""), rooted ? "root" : "?");
    return g_string_free(text, false);
}

#define assert_callers(expected)                                                                   \
    do {                                                                                           \
        g_autofree char *callers = describe(&stack);                                               \
        g_assert_cmpstr(callers, ==, expected);                                                    \
    } while (0)

/* Each case starts in c, which b has called, which a has called. */
static void run_case(const void *test)
{
    start_program(&stack, MAX_DEPTH);
    call('a', 0, 'b');
    call('b', 2, 'c');
    assert_callers("b3 a1 root");
    (*(void (*const *)(void))test)();
    stack_clear(&stack);
    assert_budget_is_returned();
}

static void test_return(void)
{
    g_assert_cmpint(branch('c', 0, RETURNS, place_at('b', 3)), ==, OUTCOME_RETURNED);
    assert_callers("a1 root");
}

static void test_tail_call_makes_no_frame(void)
{
    g_assert_cmpint(branch('c', 0, JUMPS, place_at('d', 0)), ==, OUTCOME_JUMPED);
    assert_callers("b3 a1 root");
}

static void test_return_to_a_deeper_frame(void)
{
    branch('c', 0, RETURNS, place_at('a', 1));
    assert_callers("root");
}

static void test_hooked_return_keeps_its_frame(void)
{
    g_assert_cmpint(branch('c', 0, RETURNS, place_at('g', 0)), ==, OUTCOME_DIVERTED);
    assert_callers("b3 a1 root");
    branch('g', 0, RETURNS, place_at('b', 3));
    assert_callers("a1 root");
}

static void test_longjmp(void)
{
    call('c', 0, 'g'); /* setjmp */
    branch('g', 0, RETURNS, place_at('c', 1));
    call('c', 1, 'd');
    call('d', 0, 'h');
    g_assert_cmpint(branch('h', 0, LONG_JUMPS, place_at('c', 1)), ==, OUTCOME_UNWOUND);
    assert_callers("b3 a1 root");
}

/* g switches stacks, and goes on by returning to whoever called it on the other stack. */
static void test_look_alike_fibers_are_short_until_they_differ(void)
{
    for (const char *fiber = "de"; *fiber; fiber++) {
        call('c', 0, 'g');
        branch('g', 0, LONG_JUMPS, place_at(*fiber, 0));
        assert_callers("?");
        call(*fiber, 0, 'f');
        call('f', 0, 'g');
        branch('g', 0, LONG_JUMPS, place_at('c', 1));
        assert_callers("b3 a1 root");
    }
    call('c', 0, 'g');
    branch('g', 0, LONG_JUMPS, place_at('f', 1));
    assert_callers("?"); /* f's caller is d or e */
    branch('f', 1, RETURNS, place_at('e', 1));
    call('e', 1, 'f');
    assert_callers("e2 ?");
}

static void test_interrupt(void)
{
    take_exception(EXCEPTION_ASYNCHRONOUS, place_at('c', 4));
    assert_callers("c4 b3 a1 root");
    g_assert_cmpint(leave_kernel(place_at('c', 4)), ==, OUTCOME_RETURNED);
    assert_callers("b3 a1 root");
}

static void test_system_call_restarts_and_fault_skips_an_instruction(void)
{
    take_exception(EXCEPTION_SYSCALL, place_at('c', 4));
    leave_kernel(place_moved(place_at('c', 4), -INSTRUCTION_SIZE));
    assert_callers("b3 a1 root");
    take_exception(EXCEPTION_SYNCHRONOUS, place_at('c', 4));
    leave_kernel(place_moved(place_at('c', 4), INSTRUCTION_SIZE));
    assert_callers("b3 a1 root");
}

static void test_signal(void)
{
    take_exception(EXCEPTION_ASYNCHRONOUS, place_at('c', 4));
    g_assert_cmpint(leave_kernel(place_at('d', 0)), ==, OUTCOME_CALLED);
    assert_callers("c4 b3 a1 root");
    branch('d', 0, RETURNS, place_at('g', 0)); /* the trampoline */
    take_exception(EXCEPTION_SYSCALL, place_at('g', 1));
    leave_kernel(place_at('c', 4));
    assert_callers("b3 a1 root");
}

static void test_pause_keeps_frames_only_if_it_ends_where_it_began(void)
{
    struct departure departure = {.how = LEFT_IN_CODE, .next = place_at('c', 4)};
    stack_resume(&stack, &departure, &departure.next);
    assert_callers("b3 a1 root");
    struct place elsewhere = place_at('d', 4);
    stack_resume(&stack, &departure, &elsewhere);
    assert_callers("?");
}

static void test_missing_code_hides_frames_until_it_returns(void)
{
    struct departure departure = {.how = LEFT_INTO_MISSING_CODE, .next = {.ip = 0x9000}};
    branch('c', 0, CALLS, departure.next);
    stack_enter_missing_code(&stack, &departure.next, false);
    assert_callers("?");
    struct place back = place_at('c', 1);
    stack_resume(&stack, &departure, &back);
    assert_callers("b3 a1 root");
}

static void test_child_inherits_the_frames_of_a_fork(void)
{
    g_assert_null(stack_copy_for_child(&stack, NULL)); /* it is in no system call */
    take_exception(EXCEPTION_SYSCALL, place_at('c', 4));
    g_autoptr(GArray) frames = stack_copy_for_child(&stack, NULL);
    stack_lose(&stack);
    stack_inherit(&stack, frames);
    leave_kernel(place_at('c', 4));
    assert_callers("b3 a1 root");
}

static bool complete_from(const struct place *places, size_t count)
{
    g_autoptr(GArray) frames = g_array_new(false, false, sizeof(struct unwound_frame));
    for (size_t i = 0; i < count; i++)
        g_array_append_vals(frames, &(struct unwound_frame){.place = places[i]}, 1);
    return stack_complete_from_sample(&stack, &(struct unwound){.frames = frames, .rooted = true});
}

static void test_sample_completes_a_stack_only_if_it_agrees(void)
{
    stack_lose(&stack);
    call('c', 0, 'd');
    g_assert_false(
        complete_from((struct place[]){place_at('d', 0), place_at('e', 1), place_at('a', 1)}, 3));
    assert_callers("c1 ?");
    g_assert_true(
        complete_from((struct place[]){place_at('d', 0), place_at('c', 1), place_at('a', 1)}, 3));
    assert_callers("c1 a1 root");
}

static void test_outer_half_goes_at_the_limit(void)
{
    while (stack_depth(&stack) < MAX_DEPTH)
        call('c', 0, 'c');
    g_assert_cmpuint(stack.overflows, ==, 0);
    call('c', 0, 'c');
    g_assert_cmpuint(stack.overflows, ==, 1);
    g_assert_cmpuint(stack_depth(&stack), ==, MAX_DEPTH / 2 + 1);
}

/* What the program really did. */
struct model {
    struct place callers[MAX_DEPTH]; /* outermost first */
    uint32_t depth;
    uint32_t known; /* how many of the innermost the trace has shown since the last loss */
    bool has_lost;
    char function;
};

/* Replay's hot loop takes this short cut where it can. It must make no difference. */
static void call_quickly(char function, int slot, char callee)
{
    if (stack.top == stack.last)
        call(function, slot, callee);
    else
        stack.top =
            stack_push_call(stack.top, &program_code, block_at(function, slot, CALLS), NO_CONTEXT);
}

static void return_quickly(char function, struct place target)
{
    const struct stack_frame *top = stack.top;
    uint32_t tag = stack_return_tag(target.ip, target.mode);
    if (top->kind == FRAME_CALL && stack_return_tag(top->resume.ip, top->resume.mode) == tag)
        (--stack.top)->returned |= stack_bit_of_tag(tag);
    else
        branch(function, 0, RETURNS, target);
}

static void take_random_step(GRand *random, struct model *model)
{
    int choice = g_rand_int_range(random, 0, 100);
    int slot = g_rand_int_range(random, 0, SLOTS - 1);
    char other = (char)g_rand_int_range(random, 'a', 'a' + FUNCTIONS);
    bool is_quick = g_rand_boolean(random);
    if (choice < 42 && model->depth < MAX_DEPTH - 1) {
        (is_quick ? call_quickly : call)(model->function, slot, other);
        model->callers[model->depth++] = place_at(model->function, slot + 1);
        model->known++;
        model->function = other;
    } else if (choice < 80 && model->depth > 0) {
        struct place target = model->callers[--model->depth];
        if (is_quick)
            return_quickly(model->function, target);
        else
            branch(model->function, 0, RETURNS, target);
        model->known -= model->known > 0;
        model->function = function_at(target.offset);
    } else if (choice < 90) {
        branch(model->function, slot, JUMPS, place_at(other, 0));
        model->function = other;
    } else if (choice < 99) {
        take_exception(EXCEPTION_ASYNCHRONOUS, place_at(model->function, slot));
        leave_kernel(place_at(model->function, slot));
    } else {
        stack_lose(&stack);
        model->known = 0;
        model->has_lost = true;
    }
}

/* The chain is never wrong. It is short only by what a loss hid, or by what the limit dropped. */
static void assert_matches(const struct model *model)
{
    struct place chain[MAX_DEPTH];
    bool rooted = false;
    uint32_t count = stack_unwind(&stack, chain, MAX_DEPTH, &rooted);
    g_assert_cmpuint(count, <=, model->known);
    for (uint32_t i = 0; i < count; i++)
        g_assert_cmphex(chain[i].ip, ==, model->callers[model->depth - 1 - i].ip);
    if (stack.overflows == 0)
        g_assert_cmpuint(count, ==, model->known);
    g_assert_cmpint(rooted, ==, !model->has_lost && stack.overflows == 0);
}

static void test_random_programs(void)
{
    uint64_t overflows = 0;
    for (guint32 seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        struct model model = {.function = 'a'};
        start_program(&stack, seed % 2 ? MAX_DEPTH : 8);
        for (int step = 0; step < 300; step++) {
            take_random_step(random, &model);
            assert_matches(&model);
        }
        overflows += stack.overflows;
        stack_clear(&stack);
        assert_budget_is_returned();
    }
    g_assert_cmpuint(overflows, >, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*test)(void);
    } cases[] = {
        {"/stack/return", test_return},
        {"/stack/tail-call", test_tail_call_makes_no_frame},
        {"/stack/deeper-frame", test_return_to_a_deeper_frame},
        {"/stack/hook", test_hooked_return_keeps_its_frame},
        {"/stack/longjmp", test_longjmp},
        {"/stack/fibers", test_look_alike_fibers_are_short_until_they_differ},
        {"/stack/interrupt", test_interrupt},
        {"/stack/restart-and-skip", test_system_call_restarts_and_fault_skips_an_instruction},
        {"/stack/signal", test_signal},
        {"/stack/pause", test_pause_keeps_frames_only_if_it_ends_where_it_began},
        {"/stack/missing-code", test_missing_code_hides_frames_until_it_returns},
        {"/stack/fork", test_child_inherits_the_frames_of_a_fork},
        {"/stack/sample", test_sample_completes_a_stack_only_if_it_agrees},
        {"/stack/limit", test_outer_half_goes_at_the_limit},
    };
    g_test_init(&argc, &argv, NULL);
    program_init();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_test_add_data_func(cases[i].name, &cases[i].test, run_case);
    g_test_add_func("/stack/random", test_random_programs);
    return g_test_run();
}
