/* Surveys the daemon at intervals, and hands what is new to the outbox. One thread. */
#pragma once

#include "client/forward/outbox.h"
#include "client/live/live.h"

struct forwarder_settings {
    double interval;
    double drain; /* the seconds that the end may take */
    bool once;
    bool lines;
    bool skip_existing;
    json_t *tags; /* borrowed */
};

/*
 * Runs the loop until a signal, or for one survey, and then until the outbox is empty or the time
 * is up. With `once`, it fails if the survey did. It hangs up the link.
 */
bool forwarder_run(Live *live, Outbox *outbox, struct forwarder_settings settings, GError **error);
