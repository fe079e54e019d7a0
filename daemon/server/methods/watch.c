/* Watch: tells a client when its triggers fire, and makes a clip of each firing. */
#include "daemon/base/fault.h"
#include "daemon/render/trigger_sink.h"
#include "daemon/server/captures/clips.h"
#include "daemon/server/methods/choices.h"
#include "daemon/server/methods/subscription.h"
#include "daemon/server/methods/types.h"
#include "proto/time_units.h"

enum {
    MAX_TRIGGERS = 256,
    MAX_SYMBOL_SIZE = 4096,
    DEFAULT_BEFORE = 10 * NANOSECONDS_PER_MILLISECOND,
    DEFAULT_AFTER = NANOSECONDS_PER_MILLISECOND,
};

#define MAX_DURATION (INT64_MAX / 4)

struct watch {
    struct subscription subscription; /* first, so that its pointer is the watch's */
    struct triggers triggers;

    /* These never change. */
    struct identity owner;
    struct capture_list *captures;
    struct clips *clips;
    int64_t before;
    int64_t after;
    int64_t count; /* 0 for no end */

    int64_t delivered; /* the event loop's */
};

/* A clip on its way from a worker to the list. */
struct new_clip {
    struct capture_list *captures;
    struct identity owner;
    char *name;
    struct clip *clip;
};

static void add_clip(void *user_data)
{
    g_autofree struct new_clip *added = user_data;
    capture_list_add_clip(added->captures, &added->owner, added->name, added->clip);
}

/* A storm of firings leaves half of each budget for the clips that someone asks for. */
static bool take_half(struct budget *budget, enum resource resource, uint64_t amount,
                      GError **error)
{
    if (!budget_is_half_spent(budget, resource))
        return budget_take(budget, resource, amount, error);
    return FAIL(error, FAULT_LIMIT_EXCEEDED,
                "triggers may fill only half of the daemon's limit %s: drop some clips",
                resource_name(resource));
}

static bool reserve_clip(struct capture *source, struct budget *budget, int64_t from,
                         uint64_t bytes, GError **error)
{
    const struct capture_setup *settings = capture_settings(source);
    if (settings->settings.history == 0)
        return FAIL(error, FAULT_LIMIT_EXCEEDED,
                    "the daemon keeps no trace, as [limits] history is 0");
    if (from == NO_TIME)
        return FAIL(error, FAULT_LIMIT_EXCEEDED, "the trace has no times");
    if (!take_half(budget, RESOURCE_CLIPS, 1, error))
        return false;
    if (take_half(budget, RESOURCE_CLIP_BYTES, bytes, error))
        return true;
    budget_give(budget, RESOURCE_CLIPS, 1);
    return false;
}

static char *make_clip(struct subscriber *subscriber, void *source, int64_t from, int64_t to,
                       GError **error)
{
    const struct watch *watch = (struct watch *)subscriber;
    struct clip_setup setup = {
        .span = {.has_from = true,
                 .has_to = true,
                 MAX(from - watch->before, 0),
                 MIN(to, MAX_POSITION - watch->after) + watch->after},
        .future = SPAN_IS_AWAITED,
        .may_start_later = true,
        .budget = watch->owner.budget,
        .pool = watch->owner.pool,
        .on_cut = clips_post_cut,
        .user_data = watch->clips,
    };
    if (!capture_try_to_retain(source))
        return NULL;
    setup.reserved_bytes = clip_estimate_bytes(source, setup.span.to - setup.span.from);
    struct clip *clip = reserve_clip(source, setup.budget, from, setup.reserved_bytes, error)
                            ? clip_new(source, &setup)
                            : NULL;
    char *name = clip ? clips_next_name(source) : NULL;
    if (clip) {
        struct new_clip added = {watch->captures, watch->owner, g_strdup(name), clip};
        clip_cut(clip);
        mailbox_post(watch->subscription.mailbox, add_clip, g_memdup2(&added, sizeof added));
    }
    capture_release(source);
    return name;
}

static json_t *make_empty_reply(struct subscription *subscription)
{
    return json_pack("{s[] sI}", "firings", "missed",
                     (json_int_t)((struct watch *)subscription)->triggers.missed);
}

static void deliver_on_loop(void *user_data)
{
    struct sample_batch *batch = user_data;
    struct watch *watch = (struct watch *)batch->subscriber;
    if (!watch->subscription.call) {
        subscription_discard(batch);
        return;
    }
    watch->delivered += (int64_t)batch->samples;
    subscription_deliver(batch);
    if (watch->delivered == watch->count) {
        json_t *reply = make_empty_reply(&watch->subscription);
        call_reply(subscription_end(&watch->subscription), reply);
    }
}

/* By way of the loop, so that a clip is in the list before anyone hears its name. */
static void deliver(struct sample_batch *batch)
{
    mailbox_post(((struct subscription *)batch->subscriber)->mailbox, deliver_on_loop, batch);
}

static struct sink *open_sink(struct subscriber *subscriber, struct sink_setup *setup)
{
    return trigger_sink_new(subscriber, &((struct watch *)subscriber)->triggers, setup);
}

static void destroy(struct subscriber *subscriber)
{
    struct watch *watch = (struct watch *)subscriber;
    subscription_release_parts(&watch->subscription);
    triggers_clear(&watch->triggers);
    g_free(watch);
}

static const struct subscriber_methods methods = {open_sink, trigger_sink_finish, deliver, destroy};

static void read_trigger(struct fields *list, struct triggers *triggers)
{
    static const char *const types[] = {"enter", "slow", "crash", "loss", NULL};
    struct fields object = fields_object(list, NULL, REQUIRED);
    enum trigger_type type = fields_choice(&object, "type", REQUIRED, types);
    const char *name = fields_string(&object, "name", OPTIONAL, MAX_SYMBOL_SIZE + MAX_NAME_SIZE);
    const char *symbol =
        type <= TRIGGER_SLOW ? fields_string(&object, "symbol", REQUIRED, MAX_SYMBOL_SIZE) : NULL;
    int64_t duration =
        type == TRIGGER_SLOW ? fields_number(&object, "duration", REQUIRED, MAX_DURATION) : 0;
    if (fields_finish(&object))
        triggers_add(triggers, type, name ?: types[type], symbol, duration);
}

static int64_t read_amount(struct fields *fields, const char *name, int64_t fallback)
{
    int64_t amount = fields_number(fields, name, OPTIONAL, MAX_DURATION);
    return amount >= 0 ? amount : fallback;
}

static void read_triggers(struct fields *fields, struct watch *watch)
{
    struct sink_request *request = &watch->subscription.subscriber.request;
    struct span_choice span;
    request->filter = read_filter(fields, &span);
    if (span.last)
        fields_refuse(fields, "filter",
                      "cannot have last, as triggers watch what has yet to be decoded");

    triggers_init(&watch->triggers, watch->count);
    watch->triggers.naming = read_naming(fields);
    watch->triggers.most_for_job = (uint64_t)read_amount(fields, "earliest", 0);
    watch->triggers.make_clip = fields_bool(fields, "clips", true) ? make_clip : NULL;
    struct fields list = fields_short_array(fields, "triggers", REQUIRED, MAX_TRIGGERS);
    while (fields_next(&list))
        read_trigger(&list, &watch->triggers);
    if (watch->triggers.list->len == 0)
        fields_refuse(fields, "triggers", "is empty");
    triggers_make_request(&watch->triggers, request);
}

bool method_watch(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct watch *watch = g_new0(struct watch, 1);
    subscription_init(&watch->subscription, call, fields, &methods);
    watch->subscription.make_empty_reply = make_empty_reply;
    watch->owner = call->peer->identity;
    watch->captures = captures;
    watch->clips = call->peer->host->clips;
    watch->before = read_amount(fields, "before", DEFAULT_BEFORE);
    watch->after = read_amount(fields, "after", DEFAULT_AFTER);
    watch->count = read_amount(fields, "count", 0);
    g_autoptr(GArray) choices = read_capture_choices(fields);
    read_triggers(fields, watch);

    if (fields_finish(fields) &&
        subscription_follow(&watch->subscription, captures, choices, fields->error))
        return true;
    subscription_end(&watch->subscription);
    return false;
}
