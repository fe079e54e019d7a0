#include "daemon/capture/waiting.h"

enum {
    LONGEST_COUNTED_PAUSE_US = G_USEC_PER_SEC,
    /* On a large machine there is always some CPU that has just caught up. */
    LONGEST_WAIT_US = 50 * G_USEC_PER_SEC,
};

void waiting_begin(struct capture *capture, int64_t position)
{
    struct wait *wait = &capture->wait;
    if (wait->is_on)
        return;
    wait->is_on = true;
    wait->position = position;
    wait->lasted = wait->stalled = 0;
}

void waiting_end(struct capture *capture, int64_t position)
{
    capture->wait.is_on &= position < capture->wait.position;
}

void waiting_raise_watermark(struct capture *capture, struct stream *stream, int64_t position)
{
    if (stream->watermark < capture->wait.position && position >= capture->wait.position)
        capture->wait.stalled = 0;
    stream->watermark = MAX(stream->watermark, position);
}

void waiting_note_feeding(struct capture *capture)
{
    struct wait *wait = &capture->wait;
    int64_t patience = capture->setup.settings.quiet_cpu;
    if (!capture->setup.live || patience == 0)
        return;
    int64_t now = g_get_monotonic_time();
    int64_t passed = MIN(now - wait->fed_at, LONGEST_COUNTED_PAUSE_US);
    wait->fed_at = now;
    bool has_run_out = wait->stalled >= patience || wait->lasted >= MAX(patience, LONGEST_WAIT_US);
    wait->lasted += passed;
    wait->stalled += passed;
    /* What comes after a pause may be the awaited trace, so the pause counts only from then on. */
    if (!wait->is_on || !has_run_out)
        return;
    wait->is_on = false;
    capture->latest_assumed_watermark =
        MAX(capture->latest_assumed_watermark, capture->latest_horizon);
    for (guint i = 0; i < capture->streams->len; i++) {
        struct stream *stream = capture_stream(capture, i);
        if (stream->watermark < wait->position)
            stream->assumed_watermark = capture->latest_horizon;
    }
}
