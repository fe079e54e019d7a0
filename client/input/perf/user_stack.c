#include "client/input/perf/user_stack.h"

#include <linux/perf_event.h>

enum {
    BRANCH_ENTRY_WORDS = 3,
    BRANCH_COUNTERS = 1 << 19, /* newer than some of the kernel headers that we build with */
};

/* Arm's numbers. A 64-bit kernel gives a 32-bit task's last three in their 64-bit places too. */
enum {
    A32_R7 = 7,
    A32_R11 = 11,
    A32_SP = 13,
    A32_LR = 14,
    A32_PC = 15,
    A64_X29 = 29,
    A64_LR = 30,
    A64_SP = 31,
    A64_PC = 32,
};

static struct cursor take_words(struct cursor *body, uint64_t count, uint64_t words_each)
{
    return cursor_take(body, MIN(count, UINT16_MAX) * words_each * sizeof(uint64_t));
}

static void skip_counts(struct cursor *body, uint64_t format)
{
    uint64_t times = format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
    uint64_t extras = format & (PERF_FORMAT_ID | PERF_FORMAT_LOST);
    uint64_t count = format & PERF_FORMAT_GROUP ? cursor_u64(body) : 1;
    take_words(body, __builtin_popcountll(times), 1);
    take_words(body, count, 1 + __builtin_popcountll(extras));
}

static void skip_branches(struct cursor *body, uint64_t type)
{
    uint64_t count = cursor_u64(body);
    take_words(body, (type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0, 1);
    take_words(body, count, BRANCH_ENTRY_WORDS + ((type & BRANCH_COUNTERS) != 0));
}

static void read_callchain(struct cursor *body, struct perf_user_stack *stack)
{
    struct cursor entries = take_words(body, cursor_u64(body), 1);
    bool in_user_mode = false;
    while (entries.left > 0 && stack->sample.depth < PERF_MAX_STACK_FRAMES) {
        uint64_t entry = cursor_u64(&entries);
        if (entry >= (uint64_t)PERF_CONTEXT_MAX)
            in_user_mode = entry == (uint64_t)PERF_CONTEXT_USER;
        else if (in_user_mode && entry != 0)
            stack->callchain[stack->sample.depth++] = entry;
    }
}

struct sample_registers {
    uint64_t present;
    struct cursor values;
};

static bool has_register(const struct sample_registers *registers, unsigned number)
{
    return registers->present >> number & 1;
}

static bool add_register(struct perf_user_stack *stack, const char *name,
                         struct sample_registers registers, unsigned number)
{
    if (!has_register(&registers, number))
        return false;
    take_words(&registers.values, __builtin_popcountll(registers.present & ((1ULL << number) - 1)),
               1);
    uint64_t value = cursor_u64(&registers.values);
    stack->registers[stack->sample.register_count++] =
        (struct auxtrace_register){name, stack->sample.mode ? (uint32_t)value : value};
    return true;
}

static bool read_registers(struct cursor *body, uint64_t present, struct perf_user_stack *stack)
{
    uint64_t abi = cursor_u64(body);
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return false;
    struct sample_registers registers = {present,
                                         take_words(body, __builtin_popcountll(present), 1)};
    bool is_32_bit = abi == PERF_SAMPLE_REGS_ABI_32;
    bool has_low_numbers = is_32_bit && !has_register(&registers, A64_PC);
    stack->sample.mode = is_32_bit ? "a32" : NULL;
    if (!add_register(stack, "pc", registers, has_low_numbers ? A32_PC : A64_PC) ||
        !add_register(stack, "sp", registers, has_low_numbers ? A32_SP : A64_SP))
        return false;
    add_register(stack, "lr", registers, has_low_numbers ? A32_LR : A64_LR);
    if (!is_32_bit)
        return add_register(stack, "x29", registers, A64_X29);
    /* A sample has no status register, so this is the only sign of Thumb. */
    if (stack->registers[0].value % sizeof(uint32_t) != 0)
        stack->sample.mode = "t32";
    return add_register(stack, "r7", registers, A32_R7) &&
           add_register(stack, "r11", registers, A32_R11);
}

static void read_stack_memory(struct cursor *body, struct perf_user_stack *stack)
{
    struct cursor memory = cursor_take(body, cursor_u64(body));
    uint64_t filled = memory.left > 0 ? cursor_u64(body) : 0;
    stack->sample.stack = memory.at;
    stack->sample.stack_size = MIN(memory.left, filled);
}

bool perf_user_stack_read(const struct perf_events *events, struct cursor *body,
                          struct perf_user_stack *stack)
{
    struct perf_origin origin;
    const struct perf_event *event = perf_events_take_sample_head(events, body, &origin);
    if (!event || origin.pid <= 0 || origin.tid <= 0)
        return false;
    stack->sample = (struct auxtrace_stack_sample){
        .position = MAX(origin.time, 0),
        .pid = origin.pid,
        .tid = origin.tid,
        .callchain = stack->callchain,
        .registers = stack->registers,
    };
    stack->cpu = origin.cpu;
    uint64_t fields = event->sample_type;
    if (fields & PERF_SAMPLE_READ)
        skip_counts(body, event->read_format);
    if (fields & PERF_SAMPLE_CALLCHAIN)
        read_callchain(body, stack);
    if (fields & PERF_SAMPLE_RAW)
        cursor_skip(body, cursor_u32(body));
    if (fields & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(body, event->branch_sample_type);
    if ((fields & PERF_SAMPLE_REGS_USER) && (fields & PERF_SAMPLE_STACK_USER) &&
        read_registers(body, event->user_registers, stack))
        read_stack_memory(body, stack);
    /* The daemon knows more kinds of frame than the kernel's unwinder does. */
    if (stack->sample.stack_size > 0)
        stack->sample.depth = 0;
    return !body->overrun && (stack->sample.depth > 0 || stack->sample.stack_size > 0);
}
