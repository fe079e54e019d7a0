#include "client/live/observed_capture.h"

#include <sys/socket.h>

#include "client/base/member.h"
#include "client/live/channel.h"
#include "client/rpc/capture_choice.h"
#include "client/session/query.h"
#include "proto/wire.h"

struct observed_capture {
    json_t *filter; /* the filter that was given to Observe */
    json_t *status;
    json_t *profile;
    GPtrArray *callers;
};

struct caller {
    const struct observed_capture *observed;
    struct channel *channel;
};

/* The only filter lists that can still be narrowed, and the member of a tree that each matches. */
static const char *const thread_filters[][2] = {
    {"pids", "pid"},
    {"tids", "tid"},
    {"comms", "comm"},
};

static void free_caller(void *pointer)
{
    struct caller *caller = pointer;
    channel_free(caller->channel);
    g_free(caller);
}

struct observed_capture *observed_capture_take(struct session *session, GError **error)
{
    const struct options *options = session->options;
    g_autoptr(json_t) parameters = session_selection(session);
    query_ask_for(parameters, QUERY_TIME | (options->wants_lines ? QUERY_LINES : 0));
    g_autoptr(json_t) answer =
        query_observe(session, query_filter_of_history(options), parameters, error);
    if (!answer)
        return NULL;
    struct observed_capture *observed = g_new(struct observed_capture, 1);
    *observed = (struct observed_capture){
        .filter = json_incref(options->filter),
        .status = json_incref(json_object_get(answer, "status")),
        .profile = json_incref(json_object_get(answer, "profile")),
        .callers = g_ptr_array_new_with_free_func(free_caller),
    };
    return observed;
}

void observed_capture_free(struct observed_capture *observed)
{
    if (!observed)
        return;
    g_ptr_array_unref(observed->callers);
    json_decref(observed->filter);
    json_decref(observed->status);
    json_decref(observed->profile);
    g_free(observed);
}

static bool can_narrow_to(const struct observed_capture *observed, json_t *filter)
{
    g_autoptr(json_t) taken = json_copy(observed->filter);
    g_autoptr(json_t) wanted = json_copy(filter ?: taken);
    for (size_t i = 0; i < G_N_ELEMENTS(thread_filters); i++) {
        json_object_del(taken, thread_filters[i][0]);
        json_object_del(wanted, thread_filters[i][0]);
    }
    return json_equal(taken, wanted);
}

/*
 * A list that the daemon has applied is not applied again, as only the daemon knew threads' earlier
 * names.
 */
static bool passes(const struct observed_capture *observed, const json_t *filter,
                   const json_t *tree)
{
    for (size_t i = 0; i < G_N_ELEMENTS(thread_filters); i++) {
        const json_t *list = json_object_get(filter, thread_filters[i][0]);
        const json_t *value = json_object_get(tree, thread_filters[i][1]);
        bool is_listed =
            !list || json_equal(list, json_object_get(observed->filter, thread_filters[i][0]));
        for (size_t j = 0; j < json_array_size(list); j++)
            is_listed |= json_equal(json_array_get(list, j), value);
        if (!is_listed)
            return false;
    }
    return true;
}

static json_t *status_of_thread(json_t *tree)
{
    json_int_t instructions = 0;
    const json_t *counts = json_object_get(tree, "instructions");
    for (size_t i = 0; i < json_array_size(counts); i++)
        instructions += json_integer_value(json_array_get(counts, i));
    return json_pack("{sO? sO? sO? sO? sI}", "pid", json_object_get(tree, "pid"), "tid",
                     json_object_get(tree, "tid"), "comm", json_object_get(tree, "comm"), "cpu",
                     json_object_get(tree, "cpu"), "instructions", instructions);
}

/* A copy of the status or the profile, with an entry for each thread that passes. */
static json_t *with_threads(const struct observed_capture *observed, json_t *whole,
                            const json_t *filter, json_t *(*entry_for)(json_t *tree))
{
    json_t *threads = json_array();
    const json_t *trees = json_object_get(observed->profile, "threads");
    for (size_t i = 0; i < json_array_size(trees); i++) {
        if (passes(observed, filter, json_array_get(trees, i)))
            json_array_append_new(threads, entry_for(json_array_get(trees, i)));
    }
    json_t *copy = json_copy(whole);
    json_object_set_new(copy, "threads", threads);
    return copy;
}

static json_t *refusal(const char *name, const char *message)
{
    return json_pack("{s:s+ s:{ss}}", "error", WIRE_INTERFACE ".", name, "parameters", "message",
                     message);
}

static json_t *answer(const struct observed_capture *observed, const char *method,
                      const json_t *parameters)
{
    json_t *filter = json_object_get(parameters, "filter");
    if (!capture_choice_include(parameters, observed->status))
        return refusal("NoSuchCapture", "only the capture that was watched is shown");
    if (!can_narrow_to(observed, filter))
        return refusal("NeedsHistory", "under --time or --cpu, only threads can be picked later");
    if (g_str_equal(method, WIRE_INTERFACE ".GetStatus"))
        return json_pack("{s{s[o]}}", "parameters", "captures",
                         with_threads(observed, observed->status, filter, status_of_thread));
    if (g_str_equal(method, WIRE_INTERFACE ".GetProfile"))
        return json_pack("{s{s[o]}}", "parameters", "profiles",
                         with_threads(observed, observed->profile, filter, json_incref));
    return json_pack("{s{s[]}}", "parameters", "stacks");
}

static bool on_call(const char *message, size_t length, void *user_data)
{
    const struct caller *caller = user_data;
    g_autoptr(json_t) call = json_loadb(message, length, 0, NULL);
    g_autoptr(json_t) reply = answer(caller->observed, member_text(call, "method", ""),
                                     json_object_get(call, "parameters"));
    channel_send(caller->channel, reply);
    return true;
}

static void on_hang_up(const GError *error G_GNUC_UNUSED, void *user_data)
{
    struct caller *caller = user_data;
    channel_free(g_steal_pointer(&caller->channel));
}

int observed_capture_connect(struct observed_capture *observed, struct event_base *base)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return -1;
    struct caller *caller = g_new(struct caller, 1);
    caller->observed = observed;
    caller->channel =
        channel_new(base, pair[0], (struct channel_handlers){on_call, on_hang_up, caller});
    g_ptr_array_add(observed->callers, caller);
    return pair[1];
}
