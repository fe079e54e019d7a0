/*
 * The loop of `auxtrace top`: it polls the daemon at intervals, takes keys, and shows a page after
 * each. page.h composes the page as text, and screen.h puts that on the terminal.
 */
#pragma once

#include "client/live/live.h"

struct top_settings {
    double interval; /* in seconds */
    bool recent;     /* start by counting only the last interval */
    bool once;
};

/* Runs until the user quits. With `once`, or if the output is no terminal, it prints one page. */
bool top_run(struct live *live, const struct top_settings *settings, struct output *output,
             GError **error);
