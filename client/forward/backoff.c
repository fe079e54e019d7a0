#include "client/forward/backoff.h"

#include "client/live/live.h"

enum {
    MAX_DELAY_SECONDS = 60,
    MAX_ASKED_DELAY_SECONDS = 600,
    MAX_FAILING_SERIES = 1 << 16,
};

struct retry_wait {
    double delay; /* 0 unless the last attempt failed */
    double until;
};

struct failing_series {
    int64_t series;
    struct retry_wait wait;
    int64_t successes; /* the total of all series, at its last failure */
};

struct backoff {
    double first_delay;
    struct retry_wait overall;
    double asked_until;
    int64_t successes;
    GHashTable *failing;
};

struct backoff *backoff_new(double first_delay)
{
    struct backoff *backoff = g_new0(struct backoff, 1);
    backoff->first_delay = first_delay;
    backoff->failing = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
    return backoff;
}

void backoff_free(struct backoff *backoff)
{
    g_hash_table_unref(backoff->failing);
    g_free(backoff);
}

bool backoff_note_success(struct backoff *backoff, int64_t series)
{
    bool was_failing = backoff_is_failing(backoff);
    backoff->overall = (struct retry_wait){0};
    backoff->successes++;
    g_hash_table_remove(backoff->failing, &series);
    return was_failing;
}

static void extend(const struct backoff *backoff, struct retry_wait *wait, double factor,
                   double share)
{
    wait->delay = CLAMP(factor * wait->delay, backoff->first_delay, MAX_DELAY_SECONDS);
    wait->until = live_now() + share * wait->delay;
}

double backoff_note_failure(struct backoff *backoff, int64_t series, const struct outcome *outcome,
                            bool is_brief)
{
    /* Add jitter, so that many forwarders do not all retry at once. */
    double share = g_random_double_range(0.5, 1);
    struct failing_series *failing = g_hash_table_lookup(backoff->failing, &series);
    bool fails_alone = failing && failing->successes < backoff->successes;
    if (!failing) {
        if (g_hash_table_size(backoff->failing) >= MAX_FAILING_SERIES)
            g_hash_table_remove_all(backoff->failing);
        failing = g_memdup2(&(struct failing_series){.series = series}, sizeof *failing);
        g_hash_table_insert(backoff->failing, &failing->series, failing);
    }
    failing->successes = backoff->successes;
    extend(backoff, fails_alone ? &failing->wait : &backoff->overall, is_brief ? 1 : 2, share);
    backoff->asked_until = live_now() + MIN(outcome->wait, MAX_ASKED_DELAY_SECONDS);
    return backoff_due(backoff, series) - live_now();
}

bool backoff_is_failing(const struct backoff *backoff)
{
    return backoff->overall.delay > 0;
}

double backoff_due(const struct backoff *backoff, int64_t series)
{
    const struct failing_series *failing = g_hash_table_lookup(backoff->failing, &series);
    double due = MAX(backoff->overall.until, backoff->asked_until);
    return failing ? MAX(due, failing->wait.until) : due;
}

void backoff_reset(struct backoff *backoff)
{
    backoff->overall =
        (struct retry_wait){.delay = MIN(backoff->overall.delay, backoff->first_delay)};
    g_hash_table_remove_all(backoff->failing);
}
