#include "client/input/perf/events.h"

#include <linux/perf_event.h>
#include <string.h>

#include "client/lib/auxtrace.h"

enum {
    MAX_EVENTS = 1 << 16,
    MAX_EVENT_IDS = 1 << 22,
    TRAILER_FIELDS = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER,
    FIELDS_BEFORE_ID = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR,
};

static const struct perf_origin nobody = {AUXTRACE_NONE, AUXTRACE_NONE, AUXTRACE_NONE,
                                          AUXTRACE_NONE};

struct perf_events *perf_events_new(void)
{
    struct perf_events *events = g_new0(struct perf_events, 1);
    events->list = g_ptr_array_new_with_free_func(g_free);
    events->by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    events->cpu_by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    events->cpus = g_hash_table_new(NULL, NULL);
    return events;
}

void perf_events_free(struct perf_events *events)
{
    if (!events)
        return;
    g_hash_table_unref(events->cpus);
    g_hash_table_unref(events->cpu_by_id);
    g_hash_table_unref(events->by_id);
    g_ptr_array_unref(events->list);
    g_free(events);
}

void perf_events_add(struct perf_events *events, struct cursor attribute, struct cursor ids)
{
    G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);
    if (events->list->len == MAX_EVENTS)
        return;
    struct perf_event_attr fields = {0};
    memcpy(&fields, attribute.at, MIN(attribute.left, sizeof fields));
    struct perf_event *event = g_new(struct perf_event, 1);
    *event = (struct perf_event){
        .type = fields.type,
        .sample_type = fields.sample_type,
        .read_format = fields.read_format,
        .branch_sample_type = fields.branch_sample_type,
        .user_registers = fields.sample_regs_user,
        .trailer = fields.sample_id_all ? fields.sample_type & TRAILER_FIELDS : 0,
    };
    events->timed =
        (events->timed || events->list->len == 0) && (event->trailer & PERF_SAMPLE_TIME);
    events->records_switches |= fields.context_switch;
    events->has_own_clock |= fields.use_clockid;
    g_ptr_array_add(events->list, event);
    while (ids.left >= sizeof(uint64_t) && g_hash_table_size(events->by_id) < MAX_EVENT_IDS) {
        uint64_t id = cursor_u64(&ids);
        g_hash_table_insert(events->by_id, g_memdup2(&id, sizeof id), event);
    }
}

void perf_events_add_index(struct perf_events *events, struct cursor *body)
{
    for (uint64_t count = cursor_u64(body); count > 0; count--) {
        uint64_t id = cursor_u64(body);
        cursor_skip(body, sizeof(uint64_t)); /* its ring buffer */
        uint64_t cpu = cursor_u64(body);
        int32_t tid = (int32_t)cursor_u64(body);
        if (body->overrun || g_hash_table_size(events->cpu_by_id) == MAX_EVENT_IDS)
            return;
        events->follows_tasks |= tid > 0;
        if (cpu > UINT16_MAX)
            continue;
        g_hash_table_insert(events->cpu_by_id, g_memdup2(&id, sizeof id), GINT_TO_POINTER(cpu));
        g_hash_table_add(events->cpus, GINT_TO_POINTER(cpu));
    }
}

/* Records that perf made up itself have ID 0, and the first event's layout. */
static const struct perf_event *event_with_id(const struct perf_events *events, struct cursor at_id)
{
    uint64_t id = cursor_u64(&at_id);
    const struct perf_event *event = g_hash_table_lookup(events->by_id, &id);
    return event ? event : events->list->pdata[0];
}

static uint64_t bytes_of_fields(uint64_t fields)
{
    return __builtin_popcountll(fields) * sizeof(uint64_t);
}

/* Samples and trailers have these fields in the same order, but only samples have an address. */
static struct perf_origin take_fields(struct cursor *from, uint64_t fields)
{
    struct perf_origin origin = nobody;
    if (fields & PERF_SAMPLE_TID) {
        origin.pid = cursor_i32(from);
        origin.tid = cursor_i32(from);
    }
    if (fields & PERF_SAMPLE_TIME)
        origin.time = (int64_t)cursor_u64(from);
    cursor_skip(from, bytes_of_fields(fields &
                                      (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
    if (fields & PERF_SAMPLE_CPU) {
        int32_t cpu = (int32_t)cursor_u64(from);
        origin.cpu = cpu >= 0 && cpu <= UINT16_MAX ? cpu : AUXTRACE_NONE;
    }
    return origin;
}

struct perf_origin perf_events_take_origin(const struct perf_events *events, struct cursor *body)
{
    if (events->list->len == 0)
        return nobody;
    const struct perf_event *event = events->list->pdata[0];
    struct cursor whole = *body;
    struct cursor at_id = cursor_take_last(&whole, sizeof(uint64_t));
    if (event->trailer & PERF_SAMPLE_IDENTIFIER)
        event = event_with_id(events, at_id);
    struct cursor trailer = cursor_take_last(body, bytes_of_fields(event->trailer));
    struct perf_origin origin = take_fields(&trailer, event->trailer);
    /* When perf follows a task, only the event's ID tells which CPU wrote its sideband. */
    uint64_t id = cursor_u64(&at_id);
    void *cpu = NULL;
    if (origin.cpu == AUXTRACE_NONE && (event->trailer & PERF_SAMPLE_IDENTIFIER) &&
        g_hash_table_lookup_extended(events->cpu_by_id, &id, NULL, &cpu))
        origin.cpu = GPOINTER_TO_INT(cpu);
    return origin;
}

const struct perf_event *perf_events_take_sample_head(const struct perf_events *events,
                                                      struct cursor *body,
                                                      struct perf_origin *origin)
{
    if (events->list->len == 0)
        return NULL;
    const struct perf_event *event = events->list->pdata[0];
    struct cursor at_id = *body;
    if (!(event->sample_type & PERF_SAMPLE_IDENTIFIER))
        cursor_skip(&at_id, bytes_of_fields(event->sample_type & FIELDS_BEFORE_ID));
    if (event->sample_type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID))
        event = event_with_id(events, at_id);
    uint64_t fields = event->sample_type;
    cursor_skip(body, bytes_of_fields(fields & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP)));
    *origin = take_fields(body, fields);
    cursor_skip(body, bytes_of_fields(fields & PERF_SAMPLE_PERIOD));
    return event;
}
