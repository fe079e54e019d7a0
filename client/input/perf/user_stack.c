#include "client/input/perf/user_stack.h"

#include <linux/perf_event.h>

enum {
    BRANCH_ENTRY_WORDS = 3,
    BRANCH_COUNTERS = 1 << 19, /* newer than some of the kernel headers that we build with */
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

static bool read_registers(struct cursor *body, uint64_t present, const struct traced_arch *arch,
                           struct perf_user_stack *stack)
{
    uint64_t abi = cursor_u64(body);
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return false;
    struct sampled_registers sampled = {abi == PERF_SAMPLE_REGS_ABI_32, present, {0}};
    for (uint64_t rest = present; rest != 0; rest &= rest - 1)
        sampled.values[__builtin_ctzll(rest)] = cursor_u64(body);
    return arch->name_registers(&sampled, stack->registers, &stack->sample);
}

static void read_stack_memory(struct cursor *body, struct perf_user_stack *stack)
{
    struct cursor memory = cursor_take(body, cursor_u64(body));
    uint64_t filled = memory.left > 0 ? cursor_u64(body) : 0;
    stack->sample.stack = memory.at;
    stack->sample.stack_size = MIN(memory.left, filled);
}

bool perf_user_stack_read(const struct perf_events *events, const struct traced_arch *arch,
                          struct cursor *body, struct perf_user_stack *stack)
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
        read_registers(body, event->user_registers, arch, stack))
        read_stack_memory(body, stack);
    /* Prefer the memory to the callchain: the daemon can unwind more frames than the kernel. */
    if (stack->sample.stack_size > 0)
        stack->sample.depth = 0;
    return !body->overrun && (stack->sample.depth > 0 || stack->sample.stack_size > 0);
}
