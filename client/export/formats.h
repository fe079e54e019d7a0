/*
 * The formats of `auxtrace export`. Each asks the daemon and writes the whole file. A failure of
 * the output is left in it, for the caller to report. The main thread.
 */
#pragma once

#include "client/session/session.h"

struct export_format;

/* What the session's options have as their `own`. */
struct export_options {
    char *format_name;
    char *path;
    char *clock;
    const struct export_format *format;
};

bool export_folded(struct session *session, struct output *output, GError **error);
bool export_pprof(struct session *session, struct output *output, GError **error);
bool export_flamegraph(struct session *session, struct output *output, GError **error);

bool export_llvm(struct session *session, struct output *output, GError **error);
bool export_autofdo(struct session *session, struct output *output, GError **error);
bool export_bolt(struct session *session, struct output *output, GError **error);

bool export_timeline(struct session *session, struct output *output, GError **error);
bool export_sqlite(struct session *session, struct output *output, GError **error);
