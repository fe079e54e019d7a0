/*
 * The loop of `auxtrace forward`, which sends each instruction that the daemon decodes to Pyroscope
 * exactly once, or counts it as dropped. The work goes through these stages:
 *
 * - This file polls the daemon at intervals, and when a capture closes.
 * - intake.h finds what is new since each capture's baseline (baselines.h), and cuts that into
 *   slices (slices.h) that the server can take.
 * - Each slice becomes a piece (piece.h), which waits in the queue (queue.h).
 * - uploader.h sends the pieces, and tries again until each is stored or given up.
 *
 * Baselines and pieces are kept in the state (state.h), and change in one transaction, so a restart
 * repeats nothing and misses nothing. All of it runs on the event loop's thread.
 */
#pragma once

#include "client/forward/intake.h"
#include "client/forward/uploader.h"
#include "client/live/live.h"

struct forwarder_settings {
    double interval;
    double drain; /* in seconds */
    bool once;
    bool skip_existing;
};

/*
 * Polls until a signal arrives, or only once, and then runs until the uploader has drained the
 * queue. It fails if the state has failed or, with `once`, if the poll did. It closes the
 * connections to the daemon.
 */
bool forwarder_run(struct live *live, const struct intake *intake, struct uploader *uploader,
                   struct forwarder_settings settings, GError **error);
