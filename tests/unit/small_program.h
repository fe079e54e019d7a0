/* A machine with one small program in it, and flow as text, for the tests of the engine. */
#pragma once

#include "daemon/flow/flow.h"
#include "daemon/flow/origin.h"
#include "daemon/image/registry.h"

#include <inttypes.h>

enum {
    PROGRAM = 0x1000,
    PROGRAM_PID = 7,
};

static const uint32_t program_code[] = {
    0xd503201f, /* 1000 nop */
    0x94000007, /* 1004 bl 1020 */
    0xd503201f, /* 1008 nop */
    0x54ffffa1, /* 100c b.ne 1000 */
    0x14000002, /* 1010 b 1018 */
    0x00000000, /* 1014 udf */
    0xd503201f, /* 1018 nop */
    0xd65f03c0, /* 101c ret */
    0xd503201f, /* 1020 nop */
    0xd65f03c0, /* 1024 ret */
};

static inline void add_record(struct machine *machine, struct sideband record)
{
    g_assert_true(machine_add_sideband(machine, &record, 1, NULL));
    machine_advance(machine, record.position);
}

/* The record needs only its position, pid, domain, address and path. */
static inline void map_words(struct machine *machine, const uint32_t *code, size_t size,
                             struct sideband record)
{
    struct budget *budget = machine_budget(machine);
    struct image *image = image_new_raw(g_memdup2(code, size), size);
    g_assert_true(
        machine_add_image(machine, record.path, NULL, registry_share(image, budget, NULL), NULL));
    record.type = SIDEBAND_MMAP;
    record.tid = record.pid;
    record.cpu = NO_ID;
    record.length = size;
    add_record(machine, record);
}

/* Maps the code for the process or, with NO_ID, for the domain. */
static inline void map_program(struct machine *machine, int64_t position, int32_t pid, int domain,
                               uint64_t address, const char *path)
{
    map_words(
        machine, program_code, sizeof program_code,
        (struct sideband){
            .position = position, .pid = pid, .domain = domain, .address = address, .path = path});
}

/* The caller frees its machine. The buffer spans the positions from 0 to 1000. */
static inline struct trace_origin origin_with_program(void)
{
    static struct budget budget = {.limits = {[0 ... RESOURCE_COUNT - 1] = INT64_MAX}};
    struct machine *machine = machine_new(&budget);
    map_program(machine, 0, PROGRAM_PID, NO_DOMAIN, PROGRAM, "app");
    return (struct trace_origin){.machine = machine, .tid = NO_ID, .buffer = {1000, 0, 1000}};
}

/* Appends the execution's stamps that come before the flow's next instruction. */
static inline void describe_stamps(const struct flow_stamp **stamp, uint32_t words,
                                   uint32_t instructions, GString *text)
{
    for (; (*stamp)->words <= words && (*stamp)->instructions <= instructions; ++*stamp)
        g_string_append_printf(text, " @%" PRId64, (*stamp)->time);
}

static inline void describe_execution(const struct flow *flow, const struct flow_slice *slice,
                                      GString *text)
{
    const struct flow_execution *execution = &slice->execution;
    const struct flow_stamp *stamp = flow->stamps + execution->stamp + !execution->is_measured;
    uint32_t instructions = execution->instructions_before;
    struct flow_code code = {0};
    g_string_append_printf(text, "[%d", slice->view.thread->tid);
    describe_stamps(&stamp, execution->first, instructions, text);
    for (uint32_t i = execution->first; i < execution->end; i++) {
        flow_word word = flow->words[i];
        const struct flow_event *event =
            flow_word_is_event(word) ? flow_event_of(flow, word) : NULL;
        const struct run *run = event ? NULL : flow_run(word);
        for (unsigned j = 0; run && j < run->count; j++) {
            g_string_append_printf(text, " %" PRIx64 "%s", run->blocks[j]->offset + code.bias,
                                   flow_run_is_taken(word, run, j) ? "!" : "");
            instructions += run->blocks[j]->instructions;
            describe_stamps(&stamp, i + 1, instructions, text);
        }
        if (event && event->type == FLOW_CODE) {
            code = event->code;
            g_string_append_printf(text, " %s%s", code.privileged ? "#" : "", code.dso->path.text);
        } else if (event) {
            g_string_append_printf(text, " exception:%" PRIx64, event->exception.resume.ip);
        }
        describe_stamps(&stamp, i + 1, instructions, text);
    }
    g_assert_cmpuint(stamp->words, ==, FLOW_CLOSING_STAMP);
    g_assert_cmpuint(stamp->instructions, ==, instructions);
    g_assert_cmpuint(execution->instructions, ==, instructions - execution->instructions_before);
    g_string_append_c(text, ']');
}

/*
 * An execution is "[TID ...]", with "@TIME", the name of each file that it enters ("#" if it is
 * privileged), and each block's address ("!" if its branch was taken). A gap is "(REASON)".
 */
static inline char *describe_flow(const struct flow *flow)
{
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < flow->slices->len; i++) {
        const struct flow_slice *slice = &g_array_index(flow->slices, struct flow_slice, i);
        if (slice->is_gap)
            g_string_append_printf(text, "(%s)", gap_reason_name(slice->gap.reason));
        else
            describe_execution(flow, slice, text);
    }
    return g_string_free(text, false);
}

#define ASSERT_FLOW(flow, expected)                                                                \
    do {                                                                                           \
        g_autofree char *described = describe_flow(flow);                                          \
        g_assert_cmpstr(described, ==, expected);                                                  \
    } while (0)
