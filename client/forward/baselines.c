#include "client/forward/baselines.h"

#include "client/base/compress.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/rpc/capture_choice.h"
#include "proto/wire.h"

static json_t *parse(struct json_span value)
{
    return json_loadb(value.at, value.length, JSON_DECODE_ANY, NULL);
}

/* From the JSON that is stored for it, and that of its profile. NULL if either is damaged. */
static struct baseline *read_baseline(const char *text, const char *profile_text)
{
    g_autoptr(json_t) stored = json_loads(text, 0, NULL);
    json_t *status = json_object_get(stored, "status");
    g_autoptr(RawProfile) profile =
        raw_profile_new((struct json_span){profile_text, strlen(profile_text)}, true);
    if (!json_is_object(status) || !profile)
        return NULL;
    struct polled_capture capture = {.status = json_incref(status),
                                     .naming = json_incref(json_object_get(stored, "naming")),
                                     .profile = g_steal_pointer(&profile)};
    struct baseline baseline = {polled_capture_new(capture), member_number(stored, "instructions"),
                                member_number(stored, "taken")};
    return g_memdup2(&baseline, sizeof baseline);
}

static void free_baseline(void *pointer)
{
    struct baseline *baseline = pointer;
    polled_capture_release(baseline->capture);
    g_free(baseline);
}

void baselines_init(struct baselines *baselines, struct state *state)
{
    *baselines =
        (struct baselines){.state = state, .all = g_ptr_array_new_with_free_func(free_baseline)};
    g_autoptr(sqlite3_stmt) daemon = state_query(state, "SELECT started, dropped FROM daemon", "");
    if (state_next_row(state, daemon)) {
        baselines->daemon_started = sqlite3_column_int64(daemon, 0);
        baselines->daemon_dropped = sqlite3_column_int64(daemon, 1);
    }
    g_autoptr(sqlite3_stmt) row = state_query(
        state, "SELECT baseline, profile FROM captures LEFT JOIN readings USING (id, opened)", "");
    while (state_next_row(state, row)) {
        g_autoptr(GBytes) bytes = state_bytes(row, 0);
        g_autofree char *text = compress_unpack(bytes);
        g_autoptr(GBytes) reading = state_bytes(row, 1);
        g_autofree char *profile =
            g_bytes_get_size(reading) > 0 ? compress_unpack(reading) : g_strdup("{}");
        struct baseline *baseline = text && profile ? read_baseline(text, profile) : NULL;
        if (baseline)
            g_ptr_array_add(baselines->all, baseline);
        else
            state_note_damage(state);
    }
}

void baselines_clear(struct baselines *baselines)
{
    g_ptr_array_unref(baselines->all);
}

const struct baseline *baselines_find(const struct baselines *baselines, const json_t *status)
{
    for (guint i = 0; i < baselines->all->len; i++) {
        const struct baseline *baseline = baselines->all->pdata[i];
        if (polled_capture_matches(baseline->capture, status))
            return baseline;
    }
    return NULL;
}

struct poll_result *baselines_as_poll(const struct baselines *baselines)
{
    struct poll_result *result = poll_result_new();
    for (guint i = 0; i < baselines->all->len; i++)
        poll_result_add(result, ((const struct baseline *)baselines->all->pdata[i])->capture);
    return result;
}

static void set_member(json_t *object, struct json_span key, json_t *taken_value)
{
    struct json_span name = json_span_unquote(key);
    json_object_setn_new(object, name.at, name.length, taken_value);
}

/* In the state, each column that is not empty is a string of its numbers, such as "-1,0,0". */
static json_t *stored_tree(struct scanner *scanner, bool keeps_sites)
{
    json_t *tree = json_object();
    for (struct json_member member = {0}; scanner_next_member(scanner, NULL, 0, &member);) {
        struct json_span value = scanner_take(scanner);
        if (!keeps_sites && json_span_equals(member.key, "\"sites\""))
            continue;
        bool is_column = value.length > strlen("[]") && value.at[0] == '[';
        set_member(tree, member.key,
                   is_column ? json_stringn(value.at + 1, value.length - 2) : parse(value));
    }
    return tree;
}

static json_t *stored_profile(const char *text, bool keeps_sites)
{
    json_t *profile = json_object();
    struct scanner scanner = scanner_of((struct json_span){text, strlen(text)});
    for (struct json_member member = {0}; scanner_next_member(&scanner, NULL, 0, &member);) {
        bool is_trees = json_span_equals(member.key, "\"threads\"");
        json_t *value = is_trees ? json_array() : parse(scanner_take(&scanner));
        while (is_trees && scanner_next_element(&scanner))
            json_array_append_new(value, stored_tree(&scanner, keeps_sites));
        set_member(profile, member.key, value);
    }
    return profile;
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

static void forget_readings(struct baselines *baselines, const json_t *status)
{
    state_run(baselines->state, "DELETE FROM readings WHERE id = ? AND opened = ?", "ii",
              (int64_t)member_number(status, "id"), (int64_t)member_number(status, "opened"));
}

void baselines_advance(struct baselines *baselines, const struct polled_capture *capture,
                       bool keeps_sites, int64_t instructions, int64_t taken)
{
    const json_t *status = capture->status;
    const struct baseline *old = baselines_find(baselines, status);
    bool is_closed = polled_capture_is_closed(capture);
    json_int_t total = (old ? old->instructions : 0) + instructions;
    g_autoptr(json_t) stored =
        json_pack("{so sO* sI sI}", "status", brief_status(status), "naming", capture->naming,
                  "instructions", total, "taken", (json_int_t)taken);
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, stored);
    g_autoptr(json_t) profile =
        is_closed ? json_object() : stored_profile(capture->profile->text, keeps_sites);
    g_autoptr(GString) profile_text = g_string_new(NULL);
    wire_append(profile_text, profile);
    /* Reading it back gives exactly the baseline that a restart would find. */
    struct baseline *new = read_baseline(text->str, profile_text->str);
    if (!new) {
        state_note_damage(baselines->state);
        return;
    }
    if (instructions > 0 || is_closed || !old ||
        !g_str_equal(new->capture->profile->text, old->capture->profile->text)) {
        g_autoptr(GBytes) bytes = compress_pack(text->str);
        state_run(baselines->state, "INSERT OR REPLACE INTO captures VALUES (?, ?, ?)", "iib",
                  (int64_t)member_number(status, "id"), (int64_t)member_number(status, "opened"),
                  bytes);
        forget_readings(baselines, status);
        g_autoptr(GBytes) reading = compress_pack(profile_text->str);
        if (!is_closed)
            state_run(baselines->state, "INSERT INTO readings VALUES (NULL, ?, ?, ?)", "iib",
                      (int64_t)member_number(status, "id"),
                      (int64_t)member_number(status, "opened"), reading);
    }
    g_ptr_array_remove(baselines->all, (void *)old);
    g_ptr_array_add(baselines->all, new);
}

static void forget(struct baselines *baselines, const struct baseline *baseline)
{
    const json_t *status = baseline->capture->status;
    state_run(baselines->state, "DELETE FROM captures WHERE id = ? AND opened = ?", "ii",
              (int64_t)member_number(status, "id"), (int64_t)member_number(status, "opened"));
    forget_readings(baselines, status);
    g_ptr_array_remove(baselines->all, (void *)baseline);
}

/*
 * With a filter, all that the capture decoded after its baseline counts as lost, since any of it
 * might have passed the filter.
 */
static void settle_dropped(struct baselines *baselines, const json_t *capture,
                           const struct dropped_captures *dropped)
{
    const struct baseline *baseline = baselines_find(baselines, capture);
    int64_t missed = member_number(capture, "instructions");
    if (baseline && json_object_get(dropped->selection, "filter"))
        missed -= member_number(baseline->capture->status, "instructions");
    else if (baseline)
        missed -= baseline->instructions;
    if (dropped->queue && missed > 0 && capture_choice_include(dropped->selection, capture)) {
        g_autofree char *reason =
            g_strdup_printf("the daemon dropped the capture %s before it was fetched",
                            member_text(capture, "capture", ""));
        queue_note_missed(dropped->queue, missed, reason);
    }
    if (baseline)
        forget(baselines, baseline);
}

static void settle_list(struct baselines *baselines, const struct dropped_captures *dropped)
{
    const json_t *captures = json_object_get(dropped->reply, "captures");
    for (size_t i = 0; i < json_array_size(captures); i++)
        settle_dropped(baselines, json_array_get(captures, i), dropped);
    json_int_t forgotten = member_number(dropped->reply, "forgotten");
    if (dropped->queue && forgotten > 0) {
        g_autofree char *reason = g_strdup_printf(
            "the daemon dropped %lld more captures, too long ago for them to be counted",
            forgotten);
        queue_note_missed(dropped->queue, 0, reason);
    }
    int64_t started = member_number(dropped->reply, "started");
    int64_t count = member_number(dropped->reply, "dropped");
    if (started == baselines->daemon_started && count == baselines->daemon_dropped)
        return;
    if (baselines->daemon_started && started != baselines->daemon_started)
        terminal_say(
            "the daemon is a new one: what the last one had not handed over, if anything, is lost");
    baselines->daemon_started = started;
    baselines->daemon_dropped = count;
    state_run(baselines->state, "DELETE FROM daemon", "");
    state_run(baselines->state, "INSERT INTO daemon VALUES (?, ?)", "ii", started, count);
}

void baselines_settle(struct baselines *baselines, struct dropped_captures dropped)
{
    if (!dropped.reply)
        return;
    settle_list(baselines, &dropped);
    /* Any other capture that has disappeared belonged to an earlier daemon. */
    for (guint i = 0; i < baselines->all->len;) {
        const struct baseline *baseline = baselines->all->pdata[i];
        const json_t *status = baseline->capture->status;
        if (poll_result_find(dropped.polled, status)) {
            i++;
            continue;
        }
        if (dropped.queue && !polled_capture_is_closed(baseline->capture)) {
            g_autofree char *reason = g_strdup_printf(
                "the capture %s ended with its daemon, and what it decoded last cannot be counted",
                member_text(status, "capture", ""));
            queue_note_missed(dropped.queue, 0, reason);
        }
        forget(baselines, baseline);
    }
}
