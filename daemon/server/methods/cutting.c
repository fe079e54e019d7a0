#include "daemon/server/methods/cutting.h"

#include "daemon/base/fault.h"
#include "daemon/server/methods/choices.h"

struct cutting {
    struct call *call; /* NULL if the caller has gone */
    struct capture_list *captures;
    struct mailbox *mailbox;
    struct budget *budget;
    struct capture *source;
    struct clip *clip;
    cutting_end *on_end;
};

static void end_cutting(void *user_data)
{
    g_autofree struct cutting *cutting = user_data;
    GError *error = NULL;
    budget_give(cutting->budget, RESOURCE_QUERIES, 1);
    if (cutting->call && clip_excerpt(cutting->clip, &error))
        cutting->on_end(cutting->call, cutting->captures, g_steal_pointer(&cutting->clip));
    else if (cutting->call)
        call_fail(cutting->call, error);
    g_clear_pointer(&cutting->clip, clip_release);
    capture_release(cutting->source);
}

static void on_cut(void *user_data)
{
    mailbox_post(((struct cutting *)user_data)->mailbox, end_cutting, user_data);
}

static void on_hurry(struct call *call)
{
    clip_hurry(((struct cutting *)call->user_data)->clip);
}

static void on_hang_up(struct call *call)
{
    on_hurry(call);
    ((struct cutting *)call->user_data)->call = NULL;
    call_reply(call, NULL);
}

bool cutting_start(struct capture_list *captures, struct call *call, struct fields *fields,
                   cutting_end *on_end)
{
    const struct identity *caller = &call->peer->identity;
    struct span_choice span = read_span(fields);
    const struct capture_entry *entry = read_chosen_capture(captures, call, fields);
    if (!entry)
        return false;
    if (capture_settings(entry->capture)->settings.history == 0)
        return FAIL(fields->error, FAULT_NEEDS_HISTORY,
                    "capture: the daemon keeps no history of '%s'" ADVICE_FOR_NO_HISTORY,
                    entry->name);
    if (capture_settings(entry->capture)->is_saved && !entry->is_finished)
        return FAIL(fields->error, FAULT_CAPTURE_EXISTS,
                    "the saved capture '%s' is still being opened", entry->name);
    if (!budget_take(caller->budget, RESOURCE_QUERIES, 1, fields->error))
        return false;

    struct cutting *cutting = call->user_data = g_new(struct cutting, 1);
    struct clip_setup setup = {span,
                               span.has_from || span.has_to ? SPAN_IS_AWAITED : SPAN_IS_CUT,
                               .budget = caller->budget,
                               .pool = caller->pool,
                               .on_cut = on_cut,
                               .user_data = cutting};
    *cutting = (struct cutting){call,
                                captures,
                                call->peer->host->mailbox,
                                caller->budget,
                                capture_retain(entry->capture),
                                clip_new(entry->capture, &setup),
                                on_end};
    call->on_hang_up = on_hang_up;
    call->on_hurry = on_hurry;
    peer_expect_spaces(call->peer);
    clip_cut_soon(cutting->clip);
    return true;
}

struct capture *cutting_source(const struct call *call)
{
    return ((const struct cutting *)call->user_data)->source;
}
