#include "client/forward/intake.h"

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/forward/pyroscope.h"
#include "client/live/interval.h"
#include "client/rpc/summary.h"
#include "proto/time_units.h"
#include "proto/wire.h"

/* What is new in one capture. */
struct new_counts {
    const struct intake *intake;
    const json_t *status;
    struct origin origin;
    size_t labels_left_out;
};

static json_t *status_of(const struct baseline *baseline)
{
    return baseline ? baseline->status : NULL;
}

/* When the new instructions ran or, if the capture has no date, when they were decoded. */
static struct origin date_interval(const json_t *status, const struct baseline *baseline,
                                   int64_t now)
{
    const json_t *traced = json_object_get(status, "traced_at");
    int64_t previous = baseline ? baseline->taken : 0;
    int64_t from = baseline ? previous : member_number(status, "opened");
    int64_t to = baseline ? now : from;
    if (json_is_object(traced)) {
        const json_t *before = json_object_get(status_of(baseline), "traced_at");
        to = member_number(traced, "to");
        from = MAX(member_number(traced, "from"), member_number(before, "to"));
        /* A live capture may have been idle for long since its last trace. */
        if (baseline && json_is_true(json_object_get(status, "live")))
            from = MAX(from, to - (now - previous));
    }
    from = CLAMP(MIN(from, to), 1, INT64_MAX / 2);
    return (struct origin){.time = from, .duration = MAX(to - from, 1), .taken = now};
}

static void add_piece(const struct slice_of_profile *slice, void *user_data)
{
    struct new_counts *counts = user_data;
    g_autoptr(json_t) labels = counts->origin.labels = pyroscope_labels(
        counts->status, counts->intake->tags, slice->service, &counts->labels_left_out);
    queue_add(counts->intake->queue, &counts->origin, slice);
}

static void queue_interval(const struct intake *intake, const struct profile *profile,
                           const json_t *status, const struct baseline *baseline, int64_t now)
{
    struct new_counts counts = {intake, status, date_interval(status, baseline, now), 0};
    /*
     * With no state file, an earlier run may have used this same time in the same series, so add
     * jitter.
     */
    if (!state_is_file(intake->queue->state))
        counts.origin.time += g_random_int_range(0, NANOSECONDS_PER_SECOND);
    slices_cut(profile, (struct slice_limits){SLICE_MOST_WEIGHT, SLICE_MOST_WEIGHT}, add_piece,
               &counts);
    if (counts.labels_left_out > 0 && (!baseline || baseline->instructions == 0))
        terminal_say("the last %zu labels of %s are left out, as Pyroscope takes only 30 in all",
                     counts.labels_left_out, member_text(status, "capture", ""));
}

static void say_new_limits(const json_t *status, const struct baseline *baseline,
                           enum summary_scope scope)
{
    g_autoptr(json_t) news = json_copy((json_t *)status);
    json_t *limits = json_copy(json_object_get(status, "limits"));
    json_t *known = json_object_get(status_of(baseline), "limits");
    for (void *at = json_object_iter(known); at; at = json_object_iter_next(known, at))
        json_object_del(limits, json_object_iter_key(at));
    json_object_set_new(news, "limits", limits);
    summary_say_limits(news, scope);
}

/* `baseline` is given if the reading repeats what that has. */
static struct profile *find_new(const struct intake *intake, struct raw_profile *reading,
                                const struct baseline *baseline, GError **error)
{
    g_autoptr(GPtrArray) packed =
        baseline ? baselines_load_readings(intake->baselines, baseline) : NULL;
    struct earlier_readings earlier = {
        .packed = packed,
        .had_other_parts =
            baseline && !json_equal(baseline->parts, json_object_get(intake->parameters, "parts")),
        .lacked_time = baseline && !json_is_true(json_object_get(baseline->parts, "time")),
    };
    g_autoptr(Interval) interval = interval_new((struct interval_settings){0});
    if (!interval_add(interval, reading, earlier, error))
        return NULL;
    return interval_finish(g_steal_pointer(&interval),
                           json_object_get(intake->parameters, "filter"));
}

static void take_capture(const struct intake *intake, const struct polled_capture *capture,
                         bool skips, int64_t now)
{
    const json_t *status = capture->status;
    const struct baseline *baseline = baselines_find(intake->baselines, status);
    g_autoptr(GError) error = NULL;
    g_autoptr(RawProfile) reading = readings_parse(capture->reading, &error);
    g_autoptr(Profile) profile =
        reading ? find_new(intake, reading, capture->is_whole ? baseline : NULL, &error) : NULL;
    if (!profile) {
        terminal_say("cannot read a profile: %s", error->message);
        return;
    }
    if (!skips)
        queue_interval(intake, profile, status, baseline, now);
    if (state_is_file(intake->queue->state)) /* otherwise the push has already reported them */
        say_new_limits(status, baseline,
                       intake->picks_by_id ? SUMMARY_OF_THREADS : SUMMARY_OF_NAMES);
    baselines_advance(intake->baselines,
                      (struct baseline_step){capture, intake->parameters, reading->tree_count == 0,
                                             profile->instructions, now});
}

void intake_take(const struct intake *intake, const struct poll_result *polled, bool skips)
{
    int64_t now = unix_nanoseconds_now();
    for (size_t i = 0; i < polled->count; i++) {
        if (polled->captures[i].reading)
            take_capture(intake, &polled->captures[i], skips, now);
    }
    queue_trim(intake->queue);
}
