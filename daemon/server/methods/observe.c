/* Observe: watches a capture until it closes, and then answers from the history that was kept. */
#include "daemon/capture/queries.h"
#include "daemon/capture/status.h"
#include "daemon/server/captures/attachments.h"
#include "daemon/server/methods/types.h"

struct observer {
    struct subscriber subscriber; /* first, so that its pointer is the observer's */
    struct question question;
    struct call *call;
    struct attachment attachment;
    struct capture *capture; /* once it has closed */
};

static void destroy(struct subscriber *subscriber)
{
    g_free(subscriber);
}

static const struct subscriber_methods methods = {.destroy = destroy};

static void on_hang_up(struct call *call)
{
    struct observer *observer = call->user_data;
    attachment_stop(&observer->attachment);
    subscriber_release(&observer->subscriber);
    call_reply(call, NULL);
}

static bool answer(struct call *call, GError **error)
{
    struct observer *observer = call->user_data;
    size_t max_size = observer->question.options.max_size = call_reply_room(call);
    struct json_writer reply = call_begin_written_reply();
    g_autoptr(json_t) status = capture_status(observer->capture, NULL);
    json_writer_tree(&reply, "status", status);
    if (observer_request_is_for_stacks(&observer->subscriber.observer)) {
        json_writer_begin_array(&reply, "stacks");
        capture_write_stacks(observer->capture, &observer->question, &reply);
        json_writer_end_array(&reply);
    } else {
        capture_write_profile(observer->capture, &observer->question, &reply, "profile");
    }
    capture_release(observer->capture);
    subscriber_release(&observer->subscriber);
    return call_prepare_written_reply(call, &reply, max_size, error);
}

static void on_finished(struct attachment *attachment, struct capture_entry *entry)
{
    struct observer *observer = (struct observer *)attachment->subscriber;
    observer->capture = capture_retain(entry->capture);
    attachment_stop(attachment);
    call_on_worker(observer->call, answer, call_conclude);
}

/* A stack at some time can be had until trace from after that time is replayed. */
static int64_t first_time_needed(const struct observer_request *request)
{
    if (observer_request_is_for_stacks(request))
        return MIN(request->stacks_at, INT64_MAX - 1) + 1;
    return request->filter->time_from;
}

bool method_observe(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct observer *observer = g_new0(struct observer, 1);
    struct subscriber *subscriber = &observer->subscriber;
    subscriber_init(subscriber, call->peer->identity.budget, &methods);
    const char *name = fields_string(fields, "capture", REQUIRED, MAX_NAME_SIZE);
    struct filter *filter = &subscriber->request.filter;
    *filter = read_filter(fields);
    int64_t stacks_at = fields_number(fields, "stacks_at", OPTIONAL, INT64_MAX);
    if (stacks_at >= 0 && filter->limits_time)
        fields_refuse(fields, "stacks_at", "cannot be given together with a filter of time");
    subscriber->observer = (struct observer_request){subscriber->request.id,
                                                     stacks_at >= 0 ? stacks_at : NO_TIME, filter};
    observer->question =
        (struct question){.filter = filter, .observer = subscriber->observer.id, .at = stacks_at};
    observer->question.options = read_profile_options(fields);
    observer->call = call;
    observer->attachment = (struct attachment){
        .subscriber = subscriber,
        .needs_from = first_time_needed(&subscriber->observer),
        .on_finished = on_finished,
    };
    call->user_data = observer;
    call->on_hang_up = on_hang_up;
    g_autoptr(GArray) choices = g_array_new(false, false, sizeof(struct capture_choice));
    g_array_append_vals(choices, &(struct capture_choice){.name = name}, 1);
    if (fields_finish(fields) && attachment_start(&observer->attachment, captures, choices, call,
                                                  json_object(), fields->error))
        return true;
    subscriber_release(subscriber);
    return false;
}
