#include "client/forward/baselines.h"

#include "client/base/compress.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/rpc/capture_choice.h"
#include "proto/wire.h"

static int64_t id_of(const struct baseline *baseline)
{
    return member_number(baseline->status, "id");
}

static int64_t opened_of(const struct baseline *baseline)
{
    return member_number(baseline->status, "opened");
}

static bool is_closed(const struct baseline *baseline)
{
    return polled_capture_is_closed(&(struct polled_capture){.status = baseline->status});
}

static void free_baseline(void *pointer)
{
    struct baseline *baseline = pointer;
    json_decref(baseline->status);
    json_decref(baseline->parts);
    g_free(baseline);
}

static void free_bytes(void *bytes)
{
    g_bytes_unref(bytes);
}

GPtrArray *baselines_load_readings(const struct baselines *baselines,
                                   const struct baseline *baseline)
{
    GPtrArray *readings = g_ptr_array_new_with_free_func(free_bytes);
    g_autoptr(sqlite3_stmt) row =
        state_query(baselines->state,
                    "SELECT profile FROM readings WHERE id = ? AND opened = ? ORDER BY number",
                    "ii", id_of(baseline), opened_of(baseline));
    while (state_next_row(baselines->state, row))
        g_ptr_array_add(readings, state_bytes(row, 0));
    return readings;
}

static bool has_good_readings(const struct baselines *baselines, const struct baseline *baseline)
{
    g_autoptr(GPtrArray) readings = baselines_load_readings(baselines, baseline);
    for (guint i = 0; i < readings->len; i++) {
        g_autoptr(RawProfile) reading = readings_unpack(readings->pdata[i], NULL);
        if (!reading)
            return false;
    }
    return readings->len > 0 || is_closed(baseline);
}

static void load_baseline(struct baselines *baselines, GBytes *packed)
{
    g_autofree char *text = compress_unpack(packed);
    g_autoptr(json_t) stored = text ? json_loads(text, 0, NULL) : NULL;
    struct baseline baseline = {
        .status = json_incref(json_object_get(stored, "status")),
        .parts = json_incref(json_object_get(stored, "parts")),
        .instructions = member_number(stored, "instructions"),
        .taken = member_number(stored, "taken"),
    };
    g_ptr_array_add(baselines->all, g_memdup2(&baseline, sizeof baseline));
    if (!json_is_object(baseline.status) || !has_good_readings(baselines, &baseline))
        state_note_damage(baselines->state);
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
    g_autoptr(sqlite3_stmt) row = state_query(state, "SELECT baseline FROM captures", "");
    while (state_next_row(state, row)) {
        g_autoptr(GBytes) packed = state_bytes(row, 0);
        load_baseline(baselines, packed);
    }
}

void baselines_clear(struct baselines *baselines)
{
    g_ptr_array_unref(baselines->all);
}

static struct baseline *find(const struct baselines *baselines, const json_t *status)
{
    for (guint i = 0; i < baselines->all->len; i++) {
        struct baseline *baseline = baselines->all->pdata[i];
        if (poll_is_same_capture(baseline->status, status))
            return baseline;
    }
    return NULL;
}

const struct baseline *baselines_find(const struct baselines *baselines, const json_t *status)
{
    return find(baselines, status);
}

struct poll_result *baselines_as_poll(const struct baselines *baselines)
{
    struct poll_result *result = poll_result_new();
    for (guint i = 0; i < baselines->all->len; i++) {
        const struct baseline *baseline = baselines->all->pdata[i];
        poll_result_add(result, baseline->status,
                        readings_are_too_large(baseline->size) ? 0 : baseline->bookmark);
    }
    return result;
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

static void store_baseline(struct state *state, const struct baseline *baseline)
{
    g_autoptr(json_t) stored = json_pack(
        "{sO sO* sI sI}", "status", baseline->status, "parts", baseline->parts, "instructions",
        (json_int_t)baseline->instructions, "taken", (json_int_t)baseline->taken);
    g_autoptr(GString) text = g_string_new(NULL);
    wire_append(text, stored);
    g_autoptr(GBytes) packed = compress_pack(text->str);
    state_run(state, "INSERT OR REPLACE INTO captures VALUES (?, ?, ?)", "iib", id_of(baseline),
              opened_of(baseline), packed);
}

static void forget_readings(struct state *state, const struct baseline *baseline)
{
    state_run(state, "DELETE FROM readings WHERE id = ? AND opened = ?", "ii", id_of(baseline),
              opened_of(baseline));
}

/* A closed capture is never read again, so it needs none. */
static void store_reading(struct state *state, struct baseline *baseline,
                          const struct polled_capture *capture)
{
    if (capture->is_whole || is_closed(baseline))
        forget_readings(state, baseline);
    if (is_closed(baseline))
        return;
    g_autoptr(GBytes) packed = compress_pack(capture->reading);
    readings_size_add(&baseline->size, packed, capture->is_whole);
    state_run(state, "INSERT INTO readings VALUES (NULL, ?, ?, ?)", "iib", id_of(baseline),
              opened_of(baseline), packed);
}

static void replace(json_t **value, json_t *new)
{
    json_decref(*value);
    *value = new;
}

void baselines_advance(struct baselines *baselines, struct baseline_step step)
{
    const struct polled_capture *capture = step.capture;
    struct baseline *baseline = find(baselines, capture->status);
    if (!baseline)
        g_ptr_array_add(baselines->all, baseline = g_new0(struct baseline, 1));
    replace(&baseline->status, brief_status(capture->status));
    replace(&baseline->parts, json_incref(json_object_get(step.parameters, "parts")));
    baseline->instructions += step.instructions;
    baseline->taken = step.taken;
    baseline->bookmark = capture->bookmark;
    if (step.is_empty && !capture->is_whole && !is_closed(baseline))
        return;
    store_baseline(baselines->state, baseline);
    store_reading(baselines->state, baseline, capture);
}

static void forget(struct baselines *baselines, const struct baseline *baseline)
{
    state_run(baselines->state, "DELETE FROM captures WHERE id = ? AND opened = ?", "ii",
              id_of(baseline), opened_of(baseline));
    forget_readings(baselines->state, baseline);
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
        missed -= member_number(baseline->status, "instructions");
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
        const json_t *status = baseline->status;
        if (poll_result_find(dropped.polled, status)) {
            i++;
            continue;
        }
        if (dropped.queue && !is_closed(baseline)) {
            g_autofree char *reason = g_strdup_printf(
                "the capture %s ended with its daemon, and what it decoded last cannot be counted",
                member_text(status, "capture", ""));
            queue_note_missed(dropped.queue, 0, reason);
        }
        forget(baselines, baseline);
    }
}
