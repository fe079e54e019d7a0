/* Subscribe: samples as they are decoded, or from history. */
#include "daemon/base/arrays.h"
#include "daemon/render/sample_sink.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/subscription.h"
#include "daemon/server/methods/types.h"
#include "proto/sample_format.h"

struct sample_subscription {
    struct subscription subscription; /* first, so that its pointer is this one's */
    struct naming naming;
};

static struct sink *open_sink(struct subscriber *subscriber, struct sink_setup *setup)
{
    const struct sample_subscription *self = (struct sample_subscription *)subscriber;
    return sample_sink_new(subscriber, &self->naming, self->subscription.slots, setup);
}

static void destroy(struct subscriber *subscriber)
{
    subscription_release_parts((struct subscription *)subscriber);
    g_free(subscriber);
}

static const struct subscriber_methods methods = {open_sink, sample_sink_finish,
                                                  subscription_deliver, destroy};

static json_t *make_empty_reply(struct subscription *subscription G_GNUC_UNUSED)
{
    return json_pack("{s[]}", SAMPLE_BATCH_KEY);
}

static void read_request(struct fields *fields, struct sink_request *request,
                         struct span_choice *span)
{
    const char *letters = fields_string(fields, "itrace", OPTIONAL, MAX_NAME_SIZE);
    request->calls = fields_bool(fields, "calls", false);
    request->waits = fields_bool(fields, "waits", false);
    g_autoptr(GError) cause = NULL;
    if (!itrace_parse(letters ?: request->calls ? "e" : "b", &request->itrace, &cause))
        fields_refuse(fields, "itrace", "%s", cause->message);
    request->filter = read_filter(fields, span);
}

/* A clip has nothing but history. */
static bool has_clip(const struct capture_list *captures, const struct identity *viewer,
                     const GArray *choices)
{
    ARRAY_FOR_EACH(const struct capture_choice, choice, choices) {
        const struct capture_entry *entry =
            capture_list_find_chosen(captures, viewer, *choice, NULL);
        if (entry && entry->clip)
            return true;
    }
    return false;
}

bool method_subscribe(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct sample_subscription *self = g_new0(struct sample_subscription, 1);
    struct subscription *subscription = &self->subscription;
    struct span_query *history = &subscription->history;
    subscription_init(subscription, call, fields, &methods);
    subscription->make_empty_reply = make_empty_reply;
    g_autoptr(GArray) choices = read_capture_choices(fields);
    read_request(fields, &subscription->subscriber.request, &history->span);
    self->naming = read_naming(fields);
    bool wants_history = fields_bool(fields, "history", false) || history->span.last ||
                         has_clip(captures, &call->peer->identity, choices);
    history->wants_open =
        !wants_history && subscription->subscriber.request.filter.limits_time && choices->len > 0;
    bool wants_memory = fields_bool(fields, "shared_memory", false);

    bool is_good = fields_finish(fields);
    if (is_good && wants_memory)
        subscription_share_memory(subscription);
    if (is_good && (wants_history || history->wants_open))
        subscription_read_history(subscription, captures, choices);
    else if (is_good)
        is_good = subscription_follow(subscription, captures, choices, fields->error);
    if (!is_good)
        subscription_end(subscription);
    return is_good;
}
