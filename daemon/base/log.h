/* One line on stderr for each event, with its priority if the journal reads it. Any thread. */
#pragma once

#include <glib.h>
#include <syslog.h>

/* `priority` is syslog's. Control characters in the message are shown as escapes. */
void log_line(int priority, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Leaves out what is less urgent than this. Call before other threads start. */
void log_set_threshold(int priority);
