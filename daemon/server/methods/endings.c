/* The calls about captures that have closed, or have been dropped. */
#include "daemon/server/methods/methods.h"

bool method_await_closing(struct capture_list *captures, struct call *call, struct fields *fields)
{
    int64_t after = fields_number(fields, "after", OPTIONAL, INT64_MAX);
    if (!fields_finish(fields))
        return false;
    endings_await(capture_list_endings(captures), call, after);
    return true;
}

bool method_list_dropped(struct capture_list *captures, struct call *call, struct fields *fields)
{
    int64_t after = fields_number(fields, "after", OPTIONAL, INT64_MAX);
    if (!fields_finish(fields))
        return false;
    call_reply(call,
               endings_list_dropped(capture_list_endings(captures), &call->peer->identity, after));
    return true;
}
