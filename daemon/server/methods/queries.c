/* The calls that ask how things stand now. */
#include "daemon/capture/queries.h"
#include "daemon/base/fault.h"
#include "daemon/capture/status.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/types.h"

enum {
    MAX_SHORT_STATUS_ROWS = 5000
};

struct query {
    GPtrArray *captures; /* retained, since retention may drop them meanwhile */
    struct filter filter;
    struct question question;
};

static void release_capture(void *capture)
{
    capture_release(capture);
}

static void free_query(struct query *query)
{
    g_ptr_array_unref(query->captures);
    filter_clear(&query->filter);
    g_free(query);
}

static void conclude(struct call *call, GError *error)
{
    free_query(call->user_data);
    call_conclude(call, error);
}

/* Reads what every query takes, and checks the whole request. */
static struct query *read_query(const struct capture_list *captures, const struct call *call,
                                struct fields *fields)
{
    struct query *query = g_new0(struct query, 1);
    query->captures = g_ptr_array_new_with_free_func(release_capture);
    g_autoptr(GArray) choices = read_capture_choices(fields);
    query->filter = read_filter(fields);
    if (fields_finish(fields) && query->filter.limits_time)
        g_set_error(fields->error, FAULT, FAULT_NEEDS_HISTORY,
                    "filter.time_from: the daemon keeps no history to pick a time from");
    g_autoptr(GPtrArray) entries =
        *fields->error
            ? NULL
            : capture_list_select(captures, &call->peer->identity, choices, fields->error);
    if (!entries) {
        free_query(query);
        return NULL;
    }
    for (guint i = 0; i < entries->len; i++)
        g_ptr_array_add(query->captures,
                        capture_retain(((struct capture_entry *)entries->pdata[i])->capture));
    return query;
}

static bool list_stacks(struct call *call, GError **error)
{
    const struct query *query = call->user_data;
    struct json_writer reply = call_begin_written_reply();
    json_writer_begin_array(&reply, "stacks");
    for (guint i = 0; i < query->captures->len; i++)
        capture_write_stacks(query->captures->pdata[i], &query->question, &reply);
    json_writer_end_array(&reply);
    return call_prepare_written_reply(call, &reply, query->question.options.max_size, error);
}

static bool list_profiles(struct call *call, GError **error)
{
    const struct query *query = call->user_data;
    if (query->filter.cpus)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.cpus: a profile does not keep which CPU ran what");
    struct json_writer reply = call_begin_written_reply();
    json_writer_begin_array(&reply, "profiles");
    captures_write_profiles(query->captures, &query->question, &reply);
    json_writer_end_array(&reply);
    return call_prepare_written_reply(call, &reply, query->question.options.max_size, error);
}

static bool ask(struct capture_list *captures, struct call *call, struct fields *fields,
                struct profile_options options, bool (*answer)(struct call *, GError **))
{
    struct query *query = call->user_data = read_query(captures, call, fields);
    if (!query)
        return false;
    options.max_size = call_reply_room(call);
    query->question = (struct question){.filter = &query->filter, .options = options};
    call_on_worker(call, answer, conclude);
    return true;
}

bool method_get_stacks(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return ask(captures, call, fields, (struct profile_options){.naming = read_naming(fields)},
               list_stacks);
}

bool method_get_profile(struct capture_list *captures, struct call *call, struct fields *fields)
{
    return ask(captures, call, fields, read_profile_options(fields), list_profiles);
}

static bool list_statuses(struct call *call, GError **error G_GNUC_UNUSED)
{
    const struct query *query = call->user_data;
    json_t *captures = json_array();
    for (guint i = 0; i < query->captures->len; i++)
        json_array_append_new(captures, capture_status(query->captures->pdata[i], &query->filter));
    call_prepare_reply(call, json_pack("{so}", "captures", captures));
    return true;
}

/* A short answer comes however busy the workers are. */
bool method_get_status(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct query *query = call->user_data = read_query(captures, call, fields);
    if (!query)
        return false;
    size_t rows = 0;
    for (guint i = 0; i < query->captures->len; i++)
        rows += capture_status_rows(query->captures->pdata[i]);
    (rows > MAX_SHORT_STATUS_ROWS ? call_on_worker : call_on_short_worker)(call, list_statuses,
                                                                           conclude);
    return true;
}
