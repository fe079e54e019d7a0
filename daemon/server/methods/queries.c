/* The calls that ask about stacks, profiles and statuses: as they stand now, or in a span of
 * history. */
#include "daemon/capture/queries.h"
#include "daemon/base/fault.h"
#include "daemon/capture/status.h"
#include "daemon/server/captures/clips.h"
#include "daemon/server/captures/span_query.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"

enum {
    MAX_SHORT_STATUS_ROWS = 5000
};

struct query {
    struct span_query spans; /* first, so that its pointer is the query's */
    struct call *call;
    struct filter filter;
    struct question question;
    /* For a worker. It adds the reply's parameters. */
    void (*answer)(const struct query *query, struct json_writer *reply);
    /* What GetStatus lists beside the captures; else NULL. */
    json_t *clip_statuses;
    GPtrArray *listed_views;
};

static void free_query(struct query *query)
{
    span_query_clear(&query->spans);
    filter_clear(&query->filter);
    json_decref(query->clip_statuses);
    g_clear_pointer(&query->listed_views, g_ptr_array_unref);
    g_free(query);
}

static void conclude(struct call *call, GError *error)
{
    free_query(call->user_data);
    call_conclude(call, error);
}

static void on_hang_up(struct call *call)
{
    conclude(call, NULL);
}

static void write_status(struct json_writer *reply, json_t *status, const struct filter *filter)
{
    g_autoptr(json_t) narrowed = capture_status_narrow(status, filter);
    json_writer_tree(reply, NULL, narrowed);
}

static void write_statuses(const struct query *query, struct json_writer *reply,
                           const struct filter *filter)
{
    for (guint i = 0; i < span_query_count(&query->spans); i++) {
        g_autoptr(json_t) status = capture_status(span_query_result(&query->spans, i));
        write_status(reply, status, filter);
    }
}

static void answer_with_statuses(const struct query *query, struct json_writer *reply)
{
    json_writer_begin_array(reply, "captures");
    write_statuses(query, reply, &query->filter);
    for (guint i = 0; i < query->listed_views->len; i++) {
        g_autoptr(json_t) status = capture_status(query->listed_views->pdata[i]);
        write_status(reply, status, &query->filter);
    }
    for (size_t i = 0; i < json_array_size(query->clip_statuses); i++)
        write_status(reply, json_array_get(query->clip_statuses, i), &query->filter);
    json_writer_end_array(reply);
}

static void answer_with_stacks(const struct query *query, struct json_writer *reply)
{
    json_writer_begin_array(reply, "stacks");
    for (guint i = 0; i < span_query_count(&query->spans); i++)
        capture_write_stacks(span_query_result(&query->spans, i), &query->question, reply);
    json_writer_end_array(reply);
}

static void answer_with_profiles(const struct query *query, struct json_writer *reply)
{
    g_autoptr(GPtrArray) captures = g_ptr_array_new();
    for (guint i = 0; i < span_query_count(&query->spans); i++)
        g_ptr_array_add(captures, span_query_result(&query->spans, i));
    json_writer_begin_array(reply, "profiles");
    captures_write_profiles(captures, &query->question, reply);
    json_writer_end_array(reply);
}

static void answer_with_one_profile(const struct query *query, struct json_writer *reply)
{
    capture_write_profile(span_query_result(&query->spans, 0), &query->question, reply, "profile");
}

/* A view is gone once it has answered, so its status cannot be asked for later. */
static bool write_reply(struct call *call, GError **error)
{
    const struct query *query = call->user_data;
    struct json_writer reply = call_begin_written_reply();
    query->answer(query, &reply);
    if (query->spans.ends_at_close) {
        g_autoptr(json_t) status = capture_status(span_query_source(&query->spans, 0));
        json_writer_tree(&reply, "status", status);
    } else if (span_query_needs_history(&query->spans) && query->answer != answer_with_statuses) {
        json_writer_begin_array(&reply, "statuses");
        write_statuses(query, &reply, &(struct filter){0});
        json_writer_end_array(&reply);
    }
    return call_prepare_written_reply(call, &reply, query->question.options.max_size, error);
}

/* A short status comes however busy the workers are. */
static bool is_short(const struct query *query)
{
    size_t rows = json_array_size(query->clip_statuses);
    for (guint i = 0; i < span_query_count(&query->spans); i++)
        rows += capture_status_rows(span_query_result(&query->spans, i));
    return query->answer == answer_with_statuses && rows <= MAX_SHORT_STATUS_ROWS;
}

static void say_observing(struct span_query *spans, bool is_waiting G_GNUC_UNUSED)
{
    call_continue(((struct query *)spans)->call, json_object());
}

static void on_end(struct span_query *spans, GError *error)
{
    struct query *query = (struct query *)spans;
    query->question.options.max_size = call_reply_room(query->call);
    if (error)
        conclude(query->call, error);
    else
        (is_short(query) ? call_on_short_worker : call_on_worker)(query->call, write_reply,
                                                                  conclude);
}

static struct query *new_query(struct call *call, struct fields *fields)
{
    struct query *query = g_new0(struct query, 1);
    query->call = call;
    query->filter = read_filter(fields, &query->spans.span);
    query->question.filter = &query->filter;

    query->spans.on_end = on_end;
    return query;
}

static void read_stacks_time(struct query *query, struct fields *fields, const char *name)
{
    int64_t at = fields_number(fields, name, OPTIONAL, INT64_MAX);
    if (at >= 0 && (query->filter.limits_time || query->spans.span.last))
        fields_refuse(fields, name, "cannot be given together with a filter of time");
    if (at >= 0)
        query->spans.span = (struct span_choice){.has_from = true, .has_to = true, at, at};
    query->question.needs_run_in_span = query->filter.limits_time || query->spans.span.last;
}

static void read_profile_question(struct query *query, struct fields *fields)
{
    query->question.options = read_profile_options(fields);
    check_profile_filter(fields, &query->question.options, &query->filter);
}

/* Checks the whole request. */
static bool start(struct query *query, struct capture_list *captures, struct fields *fields,
                  const GArray *choices)
{
    struct call *call = query->call;
    if (!fields_finish(fields)) {
        free_query(query);
        return false;
    }
    call->user_data = query;
    call->on_hang_up = on_hang_up;
    span_query_start(&query->spans, captures, call->peer, choices);
    return true;
}

static bool start_for_chosen(struct query *query, struct capture_list *captures,
                             struct fields *fields)
{
    g_autoptr(GArray) choices = read_capture_choices(fields);

    return start(query, captures, fields, choices);
}

bool method_get_stacks(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct query *query = new_query(call, fields);
    query->answer = answer_with_stacks;
    query->question.options.naming = read_naming(fields);
    read_stacks_time(query, fields, "at");
    return start_for_chosen(query, captures, fields);
}

bool method_get_profile(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct query *query = new_query(call, fields);
    query->answer = answer_with_profiles;
    query->spans.cpus = query->filter.cpus;
    read_profile_question(query, fields);
    return start_for_chosen(query, captures, fields);
}

/* The clips and views that GetStatus is asked to add to its list. */
static GPtrArray *read_unlisted(const struct capture_list *captures, const struct identity *viewer,
                                struct fields *fields)
{
    bool wants_clips = fields_bool(fields, "clips", false);
    g_autoptr(GArray) choices = read_choice_list(fields, "also");
    if ((wants_clips || choices->len > 0) &&
        (fields_has(fields, "capture") || fields_has(fields, "captures")))
        fields_refuse(fields, wants_clips ? "clips" : "also",
                      "cannot be given together with a choice of captures");
    g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; !*fields->error && i < choices->len; i++)
        g_hash_table_add(
            chosen, capture_list_find_chosen(
                        captures, viewer, g_array_index(choices, struct capture_choice, i), NULL));

    const GPtrArray *entries = capture_list_entries(captures);
    GPtrArray *unlisted = g_ptr_array_new();
    for (guint i = 0; !*fields->error && i < entries->len; i++) {
        struct capture_entry *entry = entries->pdata[i];
        if (!capture_entry_is_agents(entry) && identity_may_see(viewer, entry->owner.uid) &&
            ((entry->clip && wants_clips) || g_hash_table_contains(chosen, entry)))
            g_ptr_array_add(unlisted, entry);
    }
    return unlisted;
}

static void release_capture(void *capture)
{
    capture_release(capture);
}

bool method_get_status(struct capture_list *captures, struct call *call, struct fields *fields)
{
    g_autoptr(GPtrArray) unlisted = read_unlisted(captures, &call->peer->identity, fields);
    if (clips_wake_for_status(call->peer->host->clips, call, unlisted))
        return true;

    struct query *query = new_query(call, fields);
    query->answer = answer_with_statuses;
    query->clip_statuses = json_array();
    query->listed_views = g_ptr_array_new_with_free_func(release_capture);
    for (guint i = 0; i < unlisted->len; i++) {
        const struct capture_entry *entry = unlisted->pdata[i];
        if (entry->clip)
            json_array_append_new(query->clip_statuses, clips_status(entry));
        else
            g_ptr_array_add(query->listed_views, capture_retain(entry->capture));
    }
    return start_for_chosen(query, captures, fields);
}

bool method_observe(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct capture_choice choice = {.name =
                                        fields_string(fields, "capture", REQUIRED, MAX_NAME_SIZE)};
    g_autoptr(GArray) choices = g_array_new(false, false, sizeof choice);
    g_array_append_val(choices, choice);

    struct query *query = new_query(call, fields);
    bool is_for_stacks = fields_has(fields, "stacks_at");
    query->answer = is_for_stacks ? answer_with_stacks : answer_with_one_profile;
    query->spans.cpus = is_for_stacks ? NULL : query->filter.cpus;
    query->spans.waits = query->spans.wants_open = query->spans.ends_at_close = true;
    query->spans.on_start = say_observing;
    read_stacks_time(query, fields, "stacks_at");
    read_profile_question(query, fields);
    return start(query, captures, fields, choices);
}
