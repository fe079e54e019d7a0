/* A store with two CPUs, and passes over it whose records are kept as text. */
#pragma once

#include "daemon/pass/pass.h"
#include "tests/unit/small_program.h"

#include <string.h>

enum {
    CPUS = 2,
    THREADS = 4, /* at most; their tids go up from PROGRAM_PID */
};

/* The time limit only ends a hang. */
#define WAIT_UNTIL(condition)                                                                      \
    for (int64_t end = g_get_monotonic_time() + G_TIME_SPAN_MINUTE; !(condition); g_usleep(1000))  \
    g_assert_cmpint(g_get_monotonic_time(), <, end)

struct fixture {
    struct budget budget;
    struct pool *pool;
    struct pool_share *share;
    struct store *store;
};

/* A subscriber that keeps each thread's records as text. */
struct collector {
    struct subscriber subscriber; /* first */
    struct pass *pass;
    GString *text[THREADS];
};

struct collector_sink {
    struct sink sink; /* first */
    struct collector *collector;
};

static inline void put(struct sink *sink, const struct record *record)
{
    const struct place *place = record->place;
    GString *text =
        ((struct collector_sink *)sink)->collector->text[record->origin->thread->tid - PROGRAM_PID];
    g_string_append_printf(text, "%" PRId64 " cpu %d type %d %s+%" PRIx64, record->time,
                           record->origin->cpu, record->type,
                           place->dso ? place->dso->path.text : "", place->offset);
    for (uint32_t i = 0; record->callchain && i < record->callchain->count; i++)
        g_string_append_printf(text, " <%" PRIx64, record->callchain->places[i].ip);
    if (record->type == RECORD_CALL)
        g_string_append_printf(text,
                               " depth %u since %" PRId64 " took %" PRIu64 " and %" PRIu64
                               " off %" PRIu64 " seen %d%d",
                               record->call->depth, record->call->entry_time,
                               record->call->instructions, record->call->taken_branches,
                               record->call->off_cpu, record->call->call_seen,
                               record->call->return_seen);
    else if (record->type == RECORD_GAP)
        g_string_append_printf(text, " %s", gap_reason_name(record->gap->reason));
    else if (record->type == RECORD_WAIT)
        g_string_append_printf(text, " off %" PRIu64, record->off_cpu);
    g_string_append_c(text, '\n');
}

static inline struct sink *open_sink(struct subscriber *subscriber,
                                     struct sink_setup *setup G_GNUC_UNUSED)
{
    struct collector_sink sink = {{.request = &subscriber->request, .put = put},
                                  (struct collector *)subscriber};
    return g_memdup2(&sink, sizeof sink);
}

static inline void close_sink(struct sink *sink)
{
    g_free(sink);
}

static inline void destroy(struct subscriber *subscriber)
{
    struct collector *collector = (struct collector *)subscriber;
    for (size_t i = 0; i < G_N_ELEMENTS(collector->text); i++)
        g_string_free(collector->text[i], true);
    g_free(collector);
}

/* Takes the reader. It merges each thread that exits as soon as it can. */
static inline struct pass *new_pass(const struct fixture *fixture, struct store_reader *reader,
                                    struct pass_settings settings)
{
    static const struct name name = {"test", "test", 4};
    settings.queue_mark = settings.queue_limit = SIZE_MAX / 2;
    settings.stack_depth = 64;
    settings.exited_names = 1;
    return pass_new(reader, &(struct pass_setup){settings, fixture->share, .capture = &name});
}

/* Takes the pass. */
static inline struct collector *collect_from(struct fixture *fixture, struct pass *pass,
                                             const char *itrace, bool with_calls)
{
    static const struct subscriber_methods methods = {open_sink, close_sink, .destroy = destroy};
    struct collector *collector = g_new0(struct collector, 1);
    subscriber_init(&collector->subscriber, &fixture->budget, &methods);
    struct sink_request *request = &collector->subscriber.request;
    g_assert_true(itrace_parse(itrace, &request->itrace, NULL));
    request->calls = request->waits = with_calls;
    for (size_t i = 0; i < G_N_ELEMENTS(collector->text); i++)
        collector->text[i] = g_string_new(NULL);
    collector->pass = pass;
    pass_subscribe(pass, &collector->subscriber);
    return collector;
}

/* Returns how many instructions it decoded. */
static inline uint64_t finish(const struct collector *collector)
{
    pass_update(collector->pass);
    WAIT_UNTIL(pass_summarize(collector->pass).is_finished);
    return pass_summarize(collector->pass).instructions;
}

static inline void end_pass(struct collector *collector)
{
    pass_release(collector->pass);
    subscriber_release(&collector->subscriber);
}

static inline uint64_t read_register(void *has_timestamps, const char *name,
                                     bool is_required G_GNUC_UNUSED)
{
    const struct {
        const char *name;
        uint64_t value;
    } registers[] = {{"TRCCONFIGR", *(const bool *)has_timestamps ? 0x841 : 0x41},
                     {"TRCIDR0", 0x28000ea1},
                     {"TRCIDR1", 0x4100f400},
                     {"TRCIDR2", 0x20001088}};
    for (size_t i = 0; i < G_N_ELEMENTS(registers); i++) {
        if (strcmp(name, registers[i].name) == 0)
            return registers[i].value;
    }
    return 0;
}

static inline void add_unit(struct store *store, int cpu)
{
    bool has_timestamps = store_settings(store)->clock != NULL;
    struct unit_description description = {.read_register = read_register,
                                           .user_data = &has_timestamps};
    while (strcmp(coresight_protocol.formats[description.format], "etm4") != 0)
        description.format++;
    struct named_unit named = {
        .sink = DEFAULT_SINK, .trace_id = 16 + cpu, .unit = {&coresight_protocol, cpu}};
    coresight_protocol.configure(&named.unit, &description);
    g_assert_true(store_add_units(store, &named, 1, NULL));
}

static inline void add_sideband(struct store *store, enum sideband_type type, int64_t position,
                                int tid)
{
    add_record(store_machine(store), (struct sideband){.type = type,
                                                       .position = position,
                                                       .pid = PROGRAM_PID,
                                                       .tid = tid,
                                                       .cpu = NO_ID,
                                                       .comm = "app"});
}

/* With no clock, the trace has no timestamps. */
static inline void open_store(struct fixture *fixture, const struct trace_clock *clock)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        fixture->budget.limits[resource] = INT64_MAX;
    fixture->pool = pool_new(3);
    fixture->share = pool_add_share(fixture->pool);
    fixture->store =
        store_new(&(struct store_setup){.budget = &fixture->budget, .timed = true, .clock = clock});
    for (int cpu = 0; cpu < CPUS; cpu++)
        add_unit(fixture->store, cpu);
}

static inline void tear_down(struct fixture *fixture, const void *user_data G_GNUC_UNUSED)
{
    store_release(fixture->store);
    pool_free(fixture->pool);
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        g_assert_cmpuint(fixture->budget.used[resource], ==, 0);
}
