/* Clip: makes a closed capture of a span of another. */
#include "daemon/base/fault.h"
#include "daemon/capture/status.h"
#include "daemon/server/captures/clips.h"
#include "daemon/server/methods/cutting.h"

static bool check_name(const struct capture_list *captures, const struct identity *owner,
                       const char *name, GError **error)
{
    const struct capture_entry *open =
        name ? capture_list_find_named(captures, owner, name, true) : NULL;
    return !open || FAIL(error, FAULT_CAPTURE_EXISTS, "a capture named '%s' is still open", name);
}

static void add_clip(struct call *call, struct capture_list *captures, struct clip *clip)
{
    const struct identity *owner = &call->peer->identity;
    const char *name = json_string_value(json_object_get(call->parameters, "name"));
    GError *error = NULL;
    if (!check_name(captures, owner, name, &error) ||
        !budget_take(owner->budget, RESOURCE_CLIPS, 1, &error)) {
        clip_release(clip);
        call_fail(call, error);
        return;
    }
    const struct capture_entry *entry = capture_list_add_clip(
        captures, owner, name ? g_strdup(name) : clips_next_name(cutting_source(call)), clip);
    struct capture_state state = clip_state(clip);
    call_reply(call, json_pack("{ss sI so}", "clip", entry->name, "id", (json_int_t)entry->id,
                               "span", capture_describe_span(clip_range(clip), &state)));
}

bool method_clip(struct capture_list *captures, struct call *call, struct fields *fields)
{
    const char *name = fields_string(fields, "name", OPTIONAL, MAX_NAME_SIZE);
    if (name && !*name)
        fields_refuse(fields, "name", "is empty");
    return cutting_start(captures, call, fields, add_clip);
}
