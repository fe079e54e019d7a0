/*
 * The formats of `auxtrace export`. Each asks the daemon and writes the whole file. A failure of
 * the output is left in it, for the caller to report. The main thread.
 */
#pragma once

#include "client/commands/session.h"

struct export_format;

/* What the session's options have as their `own`. */
struct export_options {
    char *format_name;
    char *path;
    char *clock;
    const struct export_format *format;
};

bool export_folded(Session *session, Output *output, GError **error);
bool export_pprof(Session *session, Output *output, GError **error);
bool export_flamegraph(Session *session, Output *output, GError **error);

bool export_llvm(Session *session, Output *output, GError **error);
bool export_autofdo(Session *session, Output *output, GError **error);
bool export_bolt(Session *session, Output *output, GError **error);

bool export_timeline(Session *session, Output *output, GError **error);
bool export_sqlite(Session *session, Output *output, GError **error);
