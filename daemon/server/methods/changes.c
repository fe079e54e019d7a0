/* The call that asks what a capture has counted since the caller last asked. */
#include "daemon/capture/changes.h"
#include "daemon/base/fault.h"
#include "daemon/capture/queries.h"
#include "daemon/server/methods/bookmarks.h"
#include "daemon/server/methods/types.h"

struct reading {
    struct capture *capture; /* retained, since retention may drop it meanwhile */
    struct filter filter;
    struct question question;
    bool from_now;
    bool is_last;

    uint64_t held;  /* the number of the bookmark that the peer had; or 0 */
    bool continues; /* the caller has all up to that bookmark */
    uint64_t place; /* where its bookmark is afterwards; or 0 if it has none */
};

static void free_reading(struct reading *reading)
{
    g_clear_pointer(&reading->capture, capture_release);
    filter_clear(&reading->filter);
    g_free(reading);
}

static bool write_reply(struct call *call, const struct reading *reading, GError **error)
{
    const struct question *question = &reading->question;
    bool skips = reading->from_now && question->bookmark;
    struct json_writer reply = call_begin_written_reply();
    json_writer_bool(&reply, "whole", !skips && !reading->continues);
    if (reading->place)
        json_writer_number(&reply, "bookmark", (int64_t)reading->place);
    if (skips)
        capture_skip_changes(reading->capture, question->bookmark, question->filter);
    else
        capture_write_profile(reading->capture, question, &reply, "profile");
    return call_prepare_written_reply(call, &reply, question->options.max_size, error);
}

static bool read_changes(struct call *call, GError **error)
{
    const struct reading *reading = call->user_data;
    if (reading->held && !reading->continues)
        capture_drop_bookmark(reading->capture, reading->held);
    bool is_written = write_reply(call, reading, error);
    if (reading->question.bookmark && (reading->is_last || !is_written))
        capture_drop_bookmark(reading->capture, reading->question.bookmark);
    return is_written;
}

static void conclude(struct call *call, GError *error)
{
    struct reading *reading = call->user_data;
    if (reading->is_last || error)
        bookmarks_remove(call->peer->host->bookmarks, call->peer,
                         capture_settings(reading->capture)->id);
    free_reading(reading);
    call_conclude(call, error);
}

/*
 * The bookmark gets a new place before it is read. A caller who does not get the reply cannot name
 * that place, and so gets the whole profile next time.
 */
static void choose_bookmark(struct reading *reading, const struct peer *peer, int64_t since)
{
    struct bookmarks *bookmarks = peer->host->bookmarks;
    uint64_t id = capture_settings(reading->capture)->id;
    struct bookmark *bookmark = bookmarks_find(bookmarks, peer, id);
    reading->held = bookmark ? bookmark->number : 0;
    reading->continues = bookmark && bookmark->place == (uint64_t)since;
    if (reading->is_last) {
        reading->question.bookmark = reading->continues ? reading->held : 0;
    } else if ((bookmark = bookmark ?: bookmarks_add(bookmarks, peer, id))) {
        bookmarks_move(bookmarks, bookmark);
        reading->question.bookmark = bookmark->number;
        reading->place = bookmark->place;
    }
}

static bool check_filter(const struct filter *filter, struct span_choice span, GError **error)
{
    if (filter->limits_time || span.last)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.time_from: changes have no times; use GetProfile");
    if (filter->cpus)
        return FAIL(error, FAULT_NEEDS_HISTORY,
                    "filter.cpus: changes do not keep which CPU ran what; use GetProfile");
    return true;
}

bool method_get_changes(struct capture_list *captures, struct call *call, struct fields *fields)
{
    struct reading *reading = g_new0(struct reading, 1);
    struct capture_choice choice = {.id =
                                        (uint64_t)fields_number(fields, "id", REQUIRED, INT64_MAX)};
    int64_t since = fields_number(fields, "since", OPTIONAL, INT64_MAX);
    reading->from_now = fields_bool(fields, "from_now", false);
    reading->is_last = fields_bool(fields, "last", false);
    struct span_choice span;
    reading->filter = read_filter(fields, &span);
    reading->question.filter = &reading->filter;
    reading->question.options = read_profile_options(fields);
    reading->question.options.max_size = call_reply_room(call);
    check_profile_filter(fields, &reading->question.options, &reading->filter);
    const struct capture_entry *entry =
        fields_finish(fields) && check_filter(&reading->filter, span, fields->error)
            ? capture_list_find_chosen(captures, &call->peer->identity, choice, fields->error)
            : NULL;
    if (!entry) {
        free_reading(reading);
        return false;
    }
    reading->capture = capture_retain(entry->capture);
    reading->is_last |= entry->clip != NULL; /* it would lose its bookmark when it next slept */
    choose_bookmark(reading, call->peer, since);
    call->user_data = reading;
    call_on_worker(call, read_changes, conclude);
    return true;
}
