/*
 * The command that is to be traced. It waits before its exec until tracing is on. perf could start
 * it instead, but would send its output to standard error and hide its exit status. Not
 * thread-safe.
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
 * Notes the child's status if it has ended. With `waits`, this blocks until then, and a child that
 * was never released exits without running the command.
 */
void child_collect(struct child *child, bool waits);

/* Call this before an exec. It restores the signals that we ignore. */
void child_restore_signals(void);
