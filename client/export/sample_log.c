#include "client/export/sample_log.h"

#include "client/samples/sample_members.h"
#include "client/session/follow_samples.h"
#include "client/session/history.h"
#include "client/session/query.h"
#include "proto/wire.h"

static guint hash_span(const void *key)
{
    const struct json_span *span = key;
    uint64_t hash = span->length;
    for (size_t at = 0; at < span->length; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, span->at + at, MIN(sizeof word, span->length - at));
        hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15;
    }
    return (guint)(hash >> 32);
}

static gboolean spans_are_equal(const void *one, const void *other)
{
    const struct json_span *a = one;
    const struct json_span *b = other;
    return a->length == b->length && memcmp(a->at, b->at, a->length) == 0;
}

/* Each distinct string is parsed once. */
static const char *text_of(struct sample_log *log, struct json_span json)
{
    if (json.length == 0)
        return NULL;
    char *text = g_hash_table_lookup(log->strings, &json);
    if (text)
        return text;
    g_autoptr(GString) parsed = g_string_new(NULL);
    text = g_strdup(json_span_string(json, parsed) ? parsed->str : "");
    struct json_span *key = g_malloc(sizeof *key + json.length);
    *key = (struct json_span){memcpy(key + 1, json.at, json.length), json.length};
    g_hash_table_insert(log->strings, key, text);
    return text;
}

static int64_t number_of(struct json_span json)
{
    return json_span_integer(json, -1);
}

static uint64_t address_of(struct json_span json)
{
    return json_span_hex(json, 0);
}

/* `place` points to the value of ip or of addr. Those of its sym, symoff and dso follow it. */
static int32_t function_of(struct sample_log *log, const struct json_span *place,
                           struct json_span start)
{
    struct logged_function function = {
        .sym = text_of(log, place[KEY_SYM - KEY_IP]),
        .dso = text_of(log, place[KEY_DSO - KEY_IP]),
        .start = json_span_hex(start, PROFILE_NO_ADDRESS),
    };
    if (function.sym)
        function.start_in_page =
            (address_of(place[0]) - json_span_integer(place[KEY_SYMOFF - KEY_IP], 0)) &
            SAMPLE_LOG_PAGE_MASK;
    return row_table_intern(&log->functions, &function);
}

static void read_call(const struct json_span *values, struct logged_sample *record)
{
    record->kind = LOGGED_CALL;
    record->time = number_of(values[KEY_EXIT_TIME]);
    record->depth = (int32_t)number_of(values[KEY_DEPTH]);
    record->call.site = address_of(values[KEY_SITE]);
    record->call.entry_time = number_of(values[KEY_ENTRY_TIME]);
    record->call.first_instruction = json_span_integer(values[KEY_FIRST_INSTRUCTION], 0);
    record->call.instructions = json_span_integer(values[KEY_INSTRUCTIONS], 0);
    record->call.taken_branches = json_span_integer(values[KEY_TAKEN_BRANCHES], 0);
    record->call.off_cpu = json_span_integer(values[KEY_OFF_CPU], 0);
    record->call.call_seen = json_span_equals(values[KEY_CALL_SEEN], "true");
    record->call.return_seen = json_span_equals(values[KEY_RETURN_SEEN], "true");
    record->call.jumped = json_span_equals(values[KEY_JUMPED], "true");
    record->call.entry_measured = json_span_equals(values[KEY_ENTRY_MEASURED], "true");
    record->call.exit_measured = json_span_equals(values[KEY_EXIT_MEASURED], "true");
}

static void read_branch(struct sample_log *log, const struct json_span *values,
                        struct logged_sample *record)
{
    record->kind = LOGGED_BRANCH;
    record->branch.addr = address_of(values[KEY_ADDR]);
    record->branch.symoff = json_span_integer(values[KEY_SYMOFF], 0);
    record->branch.addr_symoff = json_span_integer(values[KEY_ADDR_SYMOFF], 0);
    record->branch.addr_function = function_of(log, &values[KEY_ADDR], (struct json_span){0});
    record->branch.flags = sample_branch_flags(values[KEY_FLAGS]);
}

static bool read_record(struct sample_log *log, const struct json_span *values,
                        struct logged_sample *record)
{
    *record = (struct logged_sample){
        .cpu = (int32_t)number_of(values[KEY_CPU]),
        .comm = text_of(log, values[KEY_COMM]),
        .time = number_of(values[KEY_TIME]),
        .ip = address_of(values[KEY_IP]),
    };
    record->function = function_of(log, &values[KEY_IP], values[KEY_START]);
    if (SAMPLE_HAS_TYPE(values[KEY_TYPE], SAMPLE_TYPE_BRANCH)) {
        read_branch(log, values, record);
    } else if (SAMPLE_HAS_TYPE(values[KEY_TYPE], SAMPLE_TYPE_CALL)) {
        read_call(values, record);
    } else if (SAMPLE_HAS_TYPE(values[KEY_TYPE], SAMPLE_TYPE_WAIT)) {
        record->kind = LOGGED_WAIT;
        record->wait.entry_time = number_of(values[KEY_ENTRY_TIME]);
    } else if (SAMPLE_HAS_TYPE(values[KEY_TYPE], SAMPLE_TYPE_GAP)) {
        record->kind = LOGGED_GAP;
        record->gap.reason = text_of(log, values[KEY_REASON]) ?: "unknown";
        record->gap.lost = json_span_equals(values[KEY_LOST], "true");
    } else {
        return false;
    }
    int64_t start = record->kind == LOGGED_CALL   ? record->call.entry_time
                    : record->kind == LOGGED_WAIT ? record->wait.entry_time
                                                  : record->time;
    if (start >= 0)
        log->earliest = MIN(log->earliest, start);
    return true;
}

static void add_sample(struct json_span sample, void *user_data)
{
    struct sample_log *log = user_data;
    struct sample_members members;
    sample_members_read(sample, &members);
    struct logged_sample record;
    if (!read_record(log, members.values, &record))
        return;
    struct logged_thread key = {.pid = number_of(members.values[KEY_PID]),
                                .tid = number_of(members.values[KEY_TID])};
    key.track = number_of(members.values[KEY_TRACK]);
    key.cpu = key.tid <= 0 ? record.cpu : -1;
    struct logged_thread *thread =
        row_table_at(&log->threads, row_table_intern(&log->threads, &key));
    if (!thread->records.file)
        spool_init(&thread->records, &log->file, sizeof record);
    thread->comm = record.comm ?: thread->comm;
    spool_append(&thread->records, &record);
    log->branches += record.kind == LOGGED_BRANCH;
    log->calls += record.kind == LOGGED_CALL;
    log->is_timed |=
        record.kind == LOGGED_WAIT ||
        (record.kind == LOGGED_CALL && !json_span_equals(members.values[KEY_TIMED], "false"));
}

static void set_span(struct sample_log *log, const json_t *span)
{
    const json_t *from = json_object_get(span, "from");
    const json_t *to = json_object_get(span, "to");
    log->time_from = json_is_integer(from) ? json_integer_value(from) : -1;
    log->time_to = json_is_integer(to) ? json_integer_value(to) : INT64_MAX;
    log->earliest = MAX(log->earliest, log->time_from);
}

static int compare_threads(const void *one, const void *other)
{
    const struct logged_thread *a = one;
    const struct logged_thread *b = other;
    RETURN_IF_UNEQUAL(a->pid, b->pid);
    RETURN_IF_UNEQUAL(a->tid, b->tid);
    RETURN_IF_UNEQUAL(a->cpu, b->cpu);
    RETURN_IF_UNEQUAL(a->track, b->track);
    return 0;
}

struct sample_log *sample_log_collect(struct session *session,
                                      const struct sample_log_request *request,
                                      struct output *output, GError **error)
{
    const struct filter_options *filter = &session->options->filter_options;
    g_autoptr(SampleLog) log = g_new(struct sample_log, 1);
    *log = (struct sample_log){
        .threads = ROW_TABLE_OF(struct logged_thread, comm),
        .functions = ROW_TABLE_OF_KEYS(struct logged_function),
        .earliest = INT64_MAX,
        .is_of_some_code = filter->inside || filter->symbols || filter->dsos,
        .strings = g_hash_table_new_full(hash_span, spans_are_equal, g_free, g_free),
        .file = SPOOL_FILE_INIT,
    };
    if (!history_choose_one(session, request->what, error))
        return NULL;
    g_autoptr(json_t) parameters = session_selection(session);
    /* Samples of calls (itrace c) are the cheapest way to learn when trace resumes. */
    json_object_update_new(parameters, json_pack("{ss sb sb sb sb sb}", "itrace",
                                                 request->all_branches ? "b" : "c", "calls", true,
                                                 "waits", request->waits, "lossless", true,
                                                 "history", true, "shared_memory", true));
    g_autoptr(json_t) status = NULL;
    struct follow_request follow = {
        "Subscribe", parameters, {add_sample, .user_data = log}, output, &status};
    if (!follow_samples(session, &follow, error) || !spool_file_check(&log->file, error))
        return NULL;
    set_span(log, json_object_get(status, "span"));
    g_array_sort(log->threads.rows, compare_threads);
    bool is_empty = log->calls == 0 && (log->branches == 0 || !request->all_branches);
    bool is_refused = is_empty && !request->may_be_empty;
    if (!output->failure &&
        !(is_refused ? query_refuse_empty : query_check_decoded)(session, error))
        return NULL;
    return g_steal_pointer(&log);
}

void sample_log_free(struct sample_log *log)
{
    if (!log)
        return;
    for (int32_t i = 0; i < row_table_count(&log->threads); i++)
        spool_clear(&((struct logged_thread *)row_table_at(&log->threads, i))->records);
    row_table_clear(&log->threads);
    row_table_clear(&log->functions);
    g_hash_table_unref(log->strings);
    spool_file_clear(&log->file);
    g_free(log);
}

GPtrArray *sample_log_name_functions(const struct sample_log *log)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (int32_t i = 0; i < row_table_count(&log->functions); i++) {
        const struct logged_function *function = row_table_at(&log->functions, i);
        g_ptr_array_add(names, g_strdup(function->sym)
                                   ?: profile_name_for_unnamed(function->dso, function->start));
    }
    return names;
}

char *sample_log_name_gap(const struct logged_sample *gap)
{
    return g_strdup_printf("[%s: %s]", gap->gap.lost ? "lost" : "not traced", gap->gap.reason);
}
