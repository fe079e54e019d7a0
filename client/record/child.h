/*
 * The command that is to be traced. It waits before its exec until tracing is on. perf could start
 * it too, but would send its output to standard error, and hide its status. One thread.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct child {
    GPid pid;       /* 0 if there is none, or once it has ended */
    int start_pipe; /* it waits for a byte on this; -1 once it has been released */
    int status;     /* as a shell gives it */
};

bool child_start(struct child *child, char **arguments, GError **error);
void child_release(struct child *child);

/*
 * Notes its status if it has ended. With `waits` it waits for that, and a child that was never
 * released exits without running the command.
 */
void child_collect(struct child *child, bool waits);

/* For a process that is about to exec: undoes what we have done to signals. */
void child_restore_signals(void);
