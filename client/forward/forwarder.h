/* Surveys the daemon at intervals and as captures close, for the intake. One thread. */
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
 * Runs the loop until a signal, or for one survey, and then until the outbox has drained. It fails
 * if the state did or, with `once`, if the survey did. It hangs up the links.
 */
bool forwarder_run(struct live *live, const struct intake *intake, struct uploader *uploader,
                   struct forwarder_settings settings, GError **error);
