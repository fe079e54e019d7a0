#include "client/forward/baselines.h"

#include "client/base/compress.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/live/poll_result.h"
#include "client/rpc/capture_choice.h"
#include "proto/wire.h"

void baselines_open(struct baselines *baselines, struct state *state)
{
    *baselines = (struct baselines){.state = state, .polled = json_array()};
    g_autoptr(sqlite3_stmt) daemon = state_query(state, "SELECT started, dropped FROM daemon", "");
    if (state_next_row(state, daemon)) {
        baselines->daemon_started = sqlite3_column_int64(daemon, 0);
        baselines->daemon_dropped = sqlite3_column_int64(daemon, 1);
    }
    g_autoptr(sqlite3_stmt) row = state_query(state, "SELECT baseline FROM captures", "");
    while (state_next_row(state, row)) {
        g_autoptr(GBytes) bytes = state_bytes(row, 0);
        g_autofree char *text = decompress_text(bytes);
        g_autoptr(json_t) entry = text ? json_loads(text, 0, NULL) : NULL;
        if (json_is_object(json_object_get(entry, "status")) &&
            json_is_object(json_object_get(entry, "profile")))
            json_array_append(baselines->polled, entry);
        else
            state_note_damage(state);
    }
}

void baselines_clear(struct baselines *baselines)
{
    json_decref(baselines->polled);
}

/* A survey that is under way may be reading the array, so it is replaced and not changed. */
static void replace(struct baselines *baselines, const json_t *old, json_t *new)
{
    json_t *polled = json_array();
    for (size_t i = 0; i < json_array_size(baselines->polled); i++) {
        if (json_array_get(baselines->polled, i) != old)
            json_array_append(polled, json_array_get(baselines->polled, i));
    }
    if (new)
        json_array_append(polled, new);
    json_decref(baselines->polled);
    baselines->polled = polled;
}

static json_t *brief_status(const json_t *status)
{
    static const char *const keys[] = {"capture", "id",        "opened",      "state",
                                       "limits",  "traced_at", "instructions"};
    json_t *brief = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        json_object_set(brief, keys[i], json_object_get(status, keys[i]));
    return brief;
}

void baselines_advance(struct baselines *baselines, json_t *entry, int64_t instructions,
                       int64_t taken)
{
    const json_t *status = json_object_get(entry, "status");
    const json_t *old = poll_result_find(baselines->polled, status);
    json_t *profile = polled_capture_is_closed(entry)
                          ? json_object()
                          : json_incref(json_object_get(entry, "profile"));
    g_autoptr(json_t) new =
        json_pack("{so so sO* sI sI}", "status", brief_status(status), "profile", profile, "naming",
                  json_object_get(entry, "naming"), "instructions",
                  member_number(old, "instructions") + instructions, "taken", (json_int_t)taken);
    if (instructions > 0 || polled_capture_is_closed(entry) ||
        !json_equal(profile, json_object_get(old, "profile"))) {
        g_autoptr(GString) text = g_string_new(NULL);
        wire_append(text, new);
        g_autoptr(GBytes) bytes = compress_text(text->str);
        state_run(baselines->state, "INSERT OR REPLACE INTO captures VALUES (?, ?, ?)", "iib",
                  (int64_t)member_number(status, "id"), (int64_t)member_number(status, "opened"),
                  bytes);
    }
    replace(baselines, old, new);
}

static void forget(struct baselines *baselines, const json_t *entry)
{
    const json_t *status = json_object_get(entry, "status");
    state_run(baselines->state, "DELETE FROM captures WHERE id = ? AND opened = ?", "ii",
              (int64_t)member_number(status, "id"), (int64_t)member_number(status, "opened"));
    replace(baselines, entry, NULL);
}

/* Under a filter, all that the capture went on to decode is counted, as any of it may have passed.
 */
static void settle_dropped(struct baselines *baselines, const json_t *capture,
                           const struct departures *departures)
{
    const json_t *entry = poll_result_find(baselines->polled, capture);
    bool is_filtered = json_object_get(departures->selection, "filter");
    int64_t missed =
        member_number(capture, "instructions") -
        member_number(is_filtered ? json_object_get(entry, "status") : entry, "instructions");
    if (departures->queue && missed > 0 && capture_choice_include(departures->selection, capture)) {
        g_autofree char *reason =
            g_strdup_printf("the daemon dropped the capture %s before it was fetched",
                            member_text(capture, "capture", ""));
        queue_note_missed(departures->queue, missed, reason);
    }
    if (entry)
        forget(baselines, entry);
}

static void settle_list(struct baselines *baselines, const struct departures *departures)
{
    const json_t *captures = json_object_get(departures->dropped, "captures");
    for (size_t i = 0; i < json_array_size(captures); i++)
        settle_dropped(baselines, json_array_get(captures, i), departures);
    json_int_t forgotten = member_number(departures->dropped, "forgotten");
    if (departures->queue && forgotten > 0) {
        g_autofree char *reason = g_strdup_printf(
            "the daemon dropped %lld more captures, too long ago for them to be counted",
            forgotten);
        queue_note_missed(departures->queue, 0, reason);
    }
    int64_t started = member_number(departures->dropped, "started");
    int64_t dropped = member_number(departures->dropped, "dropped");
    if (started == baselines->daemon_started && dropped == baselines->daemon_dropped)
        return;
    if (baselines->daemon_started && started != baselines->daemon_started)
        terminal_say(
            "the daemon is a new one: what the last one had not handed over, if anything, is lost");
    baselines->daemon_started = started;
    baselines->daemon_dropped = dropped;
    state_run(baselines->state, "DELETE FROM daemon", "");
    state_run(baselines->state, "INSERT INTO daemon VALUES (?, ?)", "ii", started, dropped);
}

void baselines_settle(struct baselines *baselines, struct departures departures)
{
    if (!departures.dropped)
        return;
    settle_list(baselines, &departures);
    g_autoptr(json_t) entries = json_incref(baselines->polled);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const json_t *status = json_object_get(entry, "status");
        if (poll_result_find(departures.polled, status))
            continue;
        if (departures.queue && !polled_capture_is_closed(entry)) {
            g_autofree char *reason = g_strdup_printf(
                "the capture %s ended with its daemon, and what it decoded last cannot be counted",
                member_text(status, "capture", ""));
            queue_note_missed(departures.queue, 0, reason);
        }
        forget(baselines, entry);
    }
}
