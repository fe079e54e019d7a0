#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/samples/sample_fields.h"
#include "client/samples/sample_text.h"
#include "client/session/command.h"
#include "client/session/query.h"
#include "proto/wire.h"

struct stacks_options {
    char *at;
    guint64 nanoseconds;
};

static const struct option_spec specs[] = {
    {OPTIONS_OWN, 0, "at", OPTION_SOLE_TEXT(struct stacks_options, at), "TIME",
     "the stacks as they were at this time, in seconds"},
};

static bool check(struct options *options, GError **error)
{
    struct stacks_options *own = options->own;
    if (own->at && (!*own->at || !filter_parse_seconds(own->at, &own->nanoseconds)))
        return OPTIONS_REFUSE(error, "--at: '%s' is not a time in seconds, such as 12.5", own->at);
    const struct filter_options *filter = &options->filter_options;
    if (own->at && (filter->time || filter->last))
        return OPTIONS_REFUSE(error, "--at gives the time: leave out %s",
                              filter->time ? "--time" : "--last");
    return true;
}

/*
 * A view has the stacks of all threads as its span ends, and a span picks those that ran in it. Its
 * ID goes with this connection, so the stacks get that of their capture.
 */
static void take_from_views(struct session *session, json_t *stacks, bool drops_earlier)
{
    g_autoptr(json_t) statuses = session_statuses(session, NULL);
    g_autoptr(json_t) kept = json_array();
    for (size_t i = 0; i < json_array_size(stacks); i++) {
        json_t *stack = json_array_get(stacks, i);
        const json_t *status = NULL;
        for (size_t j = 0; !status && j < json_array_size(statuses); j++) {
            if (member_number(stack, "id") == member_number(json_array_get(statuses, j), "id"))
                status = json_array_get(statuses, j);
        }
        if (json_object_get(status, "view_of"))
            json_object_set(stack, "id", json_object_get(status, "view_of"));
        if (!drops_earlier ||
            member_number(stack, "time") >= member_number(json_object_get(status, "span"), "from"))
            json_array_append(kept, stack);
    }
    json_array_clear(stacks);
    json_array_extend(stacks, kept);
}

static json_t *ask(struct session *session, GError **error)
{
    const struct options *options = session->options;
    const struct stacks_options *own = options->own;
    json_int_t at = (json_int_t)own->nanoseconds;
    if (own->at)
        json_object_update_new(session->filter,
                               json_pack("{sI sI}", "time_from", at, "time_to", at));
    json_t *reply = query_stacks(session, error);
    bool has_span = options->filter_options.time || options->filter_options.last;
    if (reply && (has_span || session->views))
        take_from_views(session, json_object_get(reply, "stacks"), has_span);
    return reply;
}

static void write_stack(struct output *output, const json_t *stack, unsigned fields)
{
    char *text = json_dumps(stack, JSON_COMPACT | JSON_ENCODE_ANY);
    struct sample_members members;
    sample_members_read((struct json_span){text, strlen(text)}, &members);
    sample_text_write_origin(output, &members, fields);
    output_text(output, json_is_true(json_object_get(stack, "exited")) ? "exited\n" : "\n");
    sample_text_write_frames(output, members.values[KEY_CALLCHAIN], fields);
    if (!json_is_true(json_object_get(stack, "rooted")))
        output_text(output, "\t             ... (callers not traced)\n");
    output_text(output, "\n");
    free(text);
}

static bool run(struct session *session, struct output *output, GError **error)
{
    g_autoptr(json_t) reply = ask(session, error);
    if (!reply)
        return false;
    json_t *stacks = json_object_get(reply, "stacks");
    unsigned fields =
        g_strv_length(session->captures) == 1 ? FIELDS_ALL & ~FIELD_CAPTURE : FIELDS_ALL;
    for (size_t i = 0; i < json_array_size(stacks); i++) {
        if (session->options->json)
            output_json_line(output, json_array_get(stacks, i));
        else
            write_stack(output, json_array_get(stacks, i), fields);
    }
    if (json_array_size(stacks) == 0 && !query_check_decoded(session, error))
        return false;
    if (json_array_size(stacks) == 0 && !session->options->json)
        terminal_say("no traced thread to show");
    return true;
}

const struct command stacks_command = {
    .name = "stacks",
    .arguments = "[OPTION]...",
    .summary = "print each thread's call stack",
    .description = "Prints each thread's call stack as of its last traced instruction.",
    .examples = "  auxtrace stacks --capture boot --pid 1\n"
                "  auxtrace stacks -i perf.data --symfs /srv/rootfs --at 12.5\n",
    .option_groups = OPTIONS_OF_QUERIES,
    .own = {specs, G_N_ELEMENTS(specs), sizeof(struct stacks_options), check},
    .run = run,
};
