#include "daemon/server/captures/span_query.h"

#include "daemon/base/arrays.h"
#include "daemon/base/fault.h"

/* What a query has for one capture. */
struct part {
    struct history_request request; /* first, so that its pointer is the part's */
    struct span_query *query;       /* NULL if that has been cleared while a worker has the part */
    enum {
        AWAITS_OPENING,
        AWAITS_CLOSING, /* before it asks for history */
        AWAITS_HISTORY, /* a worker has it */
        HAS_RESULT,
        IS_RUNNING,
    } state;
    const char *name;
    struct capture *source;
    struct capture *result;
    bool is_waiting; /* for trace that has yet to be decoded */

    /* For the worker. */
    struct view_setup view;
    struct mailbox *mailbox;
    GError *error;
};

#define FOR_EACH_PART(part, query)                                                                 \
    for (struct part **at = (struct part **)(query)->parts->pdata, *part = NULL;                   \
         at && at < (struct part **)(query)->parts->pdata + (query)->parts->len && ((part) = *at); \
         at++)

static bool has_times(const struct span_query *query)
{
    return query->span.has_from || query->span.has_to;
}

bool span_query_needs_history(const struct span_query *query)
{
    return has_times(query) || query->span.last || query->cpus || query->subscriber;
}

static bool has_view(const struct part *part)
{
    return part->state != AWAITS_HISTORY && part->result != part->source && part->result;
}

static struct capture_entry *entry_of(const struct part *part)
{
    return part->source
               ? capture_list_find(part->query->captures, capture_settings(part->source)->id)
               : NULL;
}

static void free_part(struct part *part)
{
    if (part->result && part->result != part->source && !part->query)
        pass_abandon(capture_pass(part->result));
    g_clear_pointer(&part->result, capture_release);
    g_clear_pointer(&part->source, capture_release);
    g_clear_pointer(&part->view.cpus, g_hash_table_unref);
    g_clear_error(&part->error);
    g_free(part);
}

static void hurry_request(struct part *part)
{
    part->request.must_hurry = true;
    pass_wake(capture_pass(part->source));
}

static void stop_listening(struct span_query *query, bool has_results)
{
    if (!query->is_listening)
        return;
    query->is_listening = false;
    capture_list_remove_listener(query->captures, &query->listener);
    FOR_EACH_PART(part, query) {
        struct capture_entry *entry = entry_of(part);
        if (entry)
            entry->readers--;
        if (part->state == AWAITS_HISTORY)
            hurry_request(part);
        if (!has_results && has_view(part))
            pass_abandon(capture_pass(part->result));
        if (part->state == IS_RUNNING && query->subscriber)
            pass_unsubscribe(capture_pass(part->result), query->subscriber);
    }
}

void span_query_clear(struct span_query *query)
{
    if (!query->parts)
        return;
    stop_listening(query, false);
    FOR_EACH_PART(part, query) {
        if (part->state == AWAITS_HISTORY)
            part->query = NULL;
        else
            free_part(part);
    }
    g_clear_pointer(&query->parts, g_ptr_array_unref);
    if (query->is_charged)
        budget_give(query->peer->identity.budget, RESOURCE_QUERIES, 1);
}

static void end(struct span_query *query, GError *error)
{
    stop_listening(query, !error);
    query->on_end(query, error);
}

static void run(struct span_query *query, struct part *part)
{
    part->state = IS_RUNNING;
    if (query->subscriber)
        pass_subscribe(capture_pass(part->result), query->subscriber);
    if (has_view(part))
        capture_run_view(part->result);
}

/* `finishing` is an entry that is about to be marked as finished; or NULL. */
static bool is_done(const struct span_query *query, const struct part *part,
                    const struct capture_entry *finishing)
{
    if (part->state != IS_RUNNING ||
        (has_view(part) && !pass_watch(capture_pass(part->result)).is_finished))
        return false;
    const struct capture_entry *entry = entry_of(part);
    bool needs_close = query->ends_at_close || (part->is_waiting && !has_view(part));
    return !needs_close || entry->is_finished || entry == finishing;
}

/* Call after any change. The query may be gone afterwards. */
static void advance(struct span_query *query, const struct capture_entry *finishing)
{
    bool is_waiting = query->ends_at_close;
    FOR_EACH_PART(part, query) {
        if (part->state == AWAITS_HISTORY)
            return;
        is_waiting |= part->is_waiting;
    }
    if (!query->has_started && query->on_start)
        query->on_start(query, is_waiting);
    query->has_started = true;

    bool are_all_done = true;
    FOR_EACH_PART(part, query) {
        if (part->state == HAS_RESULT)
            run(query, part);
        are_all_done &= is_done(query, part, finishing);
    }
    if (are_all_done)
        end(query, NULL);
}

static void take_view(void *user_data)
{
    struct part *part = user_data;
    struct span_query *query = part->query;
    part->state = HAS_RESULT;
    if (!query)
        free_part(part);
    else if (!query->is_listening)
        return;
    else if (part->error)
        end(query, g_steal_pointer(&part->error));
    else if (query->ends_at_close && capture_state(part->result).was_cut)
        end(query, g_error_new(FAULT, FAULT_NEEDS_HISTORY,
                               "filter.time_from: the history of '%s' no longer has all of its "
                               "trace" ADVICE_FOR_OLD_TRACE,
                               capture_settings(part->source)->name));
    else
        advance(query, NULL);
}

static void make_view(struct history_request *request, struct pass_start *start, GError *error)
{
    struct part *part = (struct part *)request;
    part->error = error;
    if (start) {
        part->is_waiting = !start->is_complete;
        part->result = capture_new_view(part->source, start, &part->view);
    }
    mailbox_post(part->mailbox, take_view, part);
}

static void ask_for_history(void *argument)
{
    struct part *part = argument;
    /* The part may have been freed by the time that the call returns. */
    struct pass *pass = pass_retain(capture_pass(part->source));
    pass_request_history(pass, &part->request);
    pass_release(pass);
}

/* With no span, a capture that has yet to get trace is awaited, and any other is taken as it is. */
static enum span_future choose_future(const struct span_query *query,
                                      const struct capture_entry *entry)
{
    struct pass_summary summary = pass_summarize(capture_pass(entry->capture));
    bool has_trace = summary.span.has_dealt || summary.history.bytes > 0;
    bool waits = has_times(query) || query->ends_at_close || !entry->agent ||
                 (span_query_needs_history(query) && !has_trace);
    return query->waits && waits ? SPAN_IS_FOLLOWED : SPAN_IS_CUT;
}

static void request_history(struct span_query *query, struct part *part,
                            const struct capture_entry *entry)
{
    part->state = AWAITS_HISTORY;
    part->request =
        (struct history_request){query->span, choose_future(query, entry), .on_answer = make_view};
    pool_run(part->view.pool, ask_for_history, part);
}

/*
 * A daemon that -i has started has only this one question to answer. So the capture's own pass
 * takes on its scope, and the trace is decoded once.
 */
static void view_from_opening(struct span_query *query, struct part *part)
{
    const struct span_choice *span = &query->span;
    struct time_range range = {has_times(query), span->has_from ? span->from : 0,
                               span->has_to ? span->to : POSITION_NEVER};
    const struct pass_settings *settings = &capture_settings(part->source)->settings;
    if (query->peer->host->config->is_private && settings->history == 0) {
        if (range.is_limited || query->cpus)
            pass_set_scope(capture_pass(part->source), range, query->cpus);
        part->result = capture_retain(part->source);
    } else {
        part->result = capture_new_early_view(part->source, range, &part->view);
    }
}

/* `is_new` says that the capture has had no input. */
static bool set_source(struct span_query *query, struct part *part, struct capture_entry *entry,
                       bool is_new, GError **error)
{
    const struct capture_setup *setup = capture_settings(entry->capture);
    entry->readers++;
    part->source = capture_retain(entry->capture);
    part->state = HAS_RESULT;
    part->is_waiting = false;
    if (!span_query_needs_history(query) && !(query->waits && setup->settings.keeps_only)) {
        part->result = capture_retain(part->source);
        return true;
    }
    if (entry->viewer)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.time_from: a view has no history of its own");
    query->is_charged =
        query->is_charged || budget_take(query->peer->identity.budget, RESOURCE_QUERIES, 1, error);
    if (!query->is_charged)
        return false;

    part->view = (struct view_setup){
        .id = query->needs_view_ids ? capture_list_new_id(query->captures) : entry->id,
        .cpus = query->cpus ? g_hash_table_ref(query->cpus) : NULL,
        .pool = query->peer->identity.pool,
        .on_progress = capture_list_post_progress,
        .user_data = query->captures,
    };
    part->is_waiting = true;
    /* A saved capture's trace does not come through its store, where a view could follow it. */
    if (!entry->is_finished &&
        (setup->is_saved || (query->span.last && (is_new || query->ends_at_close))))
        part->state = AWAITS_CLOSING;
    else if (is_new)
        view_from_opening(query, part);
    else
        request_history(query, part, entry);
    return true;
}

static struct span_query *query_of(struct capture_listener *listener)
{
    return (struct span_query *)((char *)listener - offsetof(struct span_query, listener));
}

/* A view of a new capture must be made before any other view of it runs. */
static void on_opening(struct capture_listener *listener, struct capture_entry *entry)
{
    struct span_query *query = query_of(listener);
    GError *error = NULL;
    FOR_EACH_PART(part, query) {
        if (part->state == AWAITS_OPENING && g_str_equal(part->name, entry->name) &&
            identity_may_see(&query->peer->identity, entry->owner.uid)) {
            if (!set_source(query, part, entry, true, &error))
                end(query, error);
            return;
        }
    }
}

static void on_progress(struct capture_listener *listener,
                        struct capture_entry *entry G_GNUC_UNUSED)
{
    advance(query_of(listener), NULL);
}

static void on_finishing(struct capture_listener *listener, struct capture_entry *entry)
{
    struct span_query *query = query_of(listener);
    FOR_EACH_PART(part, query) {
        if (part->state == AWAITS_CLOSING && part->source == entry->capture)
            request_history(query, part, entry);
    }
    advance(query, entry);
}

static void on_dropping(struct capture_listener *listener, struct capture_entry *entry)
{
    struct span_query *query = query_of(listener);
    const char *name = entry->name;
    FOR_EACH_PART(part, query) {
        if (entry_of(part) == entry) {
            end(query, g_error_new(FAULT, FAULT_NO_SUCH_CAPTURE,
                                   "the capture '%s' has been dropped", name));
            return;
        }
    }
}

static struct part *add_part(struct span_query *query, const char *name)
{
    struct part *part = g_new(struct part, 1);
    *part = (struct part){.query = query,
                          .name = name,
                          .is_waiting = name != NULL,
                          .mailbox = query->peer->host->mailbox};
    g_ptr_array_add(query->parts, part);
    return part;
}

/* Returns the choices of captures that are there now, and adds the other names to the set. */
static GArray *sort_choices(const struct span_query *query, const GArray *choices,
                            GHashTable *awaited)
{
    GArray *present = g_array_new(false, false, sizeof(struct capture_choice));
    bool may_await =
        query->wants_open || (query->waits && span_query_needs_history(query) && !query->span.last);
    ARRAY_FOR_EACH(const struct capture_choice, choice, choices) {
        const struct capture_entry *entry =
            choice->name && may_await
                ? capture_list_find_named(query->captures, &query->peer->identity, choice->name,
                                          query->wants_open)
                : NULL;
        if (choice->name && may_await && !entry)
            g_hash_table_add(awaited, (void *)choice->name);
        else
            g_array_append_vals(present, entry ? &(struct capture_choice){.id = entry->id} : choice,
                                1);
    }
    return present;
}

void span_query_start(struct span_query *query, struct capture_list *captures,
                      const struct peer *peer, const GArray *choices)
{
    query->captures = captures;
    query->peer = peer;
    query->parts = g_ptr_array_new();
    query->listener = (struct capture_listener){
        .on_opening = on_opening,
        .on_opened = on_progress,
        .on_progress = on_progress,
        .on_finishing = on_finishing,
        .on_dropping = on_dropping,
    };
    query->is_listening = true;
    capture_list_add_listener(captures, &query->listener);

    GError *error = NULL;
    g_autoptr(GHashTable) awaited = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GArray) present = sort_choices(query, choices, awaited);
    g_autoptr(GPtrArray) entries =
        present->len > 0 || choices->len == 0
            ? capture_list_select(captures, &peer->identity, present, &error)
            : g_ptr_array_new();
    for (guint i = 0; !error && i < entries->len; i++)
        set_source(query, add_part(query, NULL), entries->pdata[i], false, &error);
    g_autoptr(GList) names = g_hash_table_get_keys(awaited);
    for (const GList *link = names; link; link = link->next)
        add_part(query, link->data);
    if (error)
        end(query, error);
    else
        advance(query, NULL);
}

void span_query_hurry(struct span_query *query)
{
    FOR_EACH_PART(part, query) {
        if (part->state == AWAITS_OPENING || part->state == AWAITS_CLOSING) {
            end(query, g_error_new(FAULT, FAULT_NO_SUCH_CAPTURE,
                                   "nothing of the capture '%s' has come yet",
                                   part->name ?: capture_settings(part->source)->name));
            return;
        }
        if (part->state == AWAITS_HISTORY)
            hurry_request(part);
        else if (has_view(part))
            pass_hurry(capture_pass(part->result));
    }
}

void span_query_wake(const struct span_query *query)
{
    FOR_EACH_PART(part, query) {
        if (part->state == IS_RUNNING)
            pass_wake(capture_pass(part->result));
    }
}

guint span_query_count(const struct span_query *query)
{
    return query->parts->len;
}

struct capture *span_query_result(const struct span_query *query, guint index)
{
    return ((const struct part *)query->parts->pdata[index])->result;
}

struct capture *span_query_source(const struct span_query *query, guint index)
{
    return ((const struct part *)query->parts->pdata[index])->source;
}
