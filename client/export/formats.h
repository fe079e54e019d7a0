/*
 * The formats of `auxtrace export`, which commands/export.c lists. Each asks the daemon for what it
 * needs, and writes the whole file. A failure to write stays in the output, for the caller to
 * report. Only the main thread may call.
 */
#pragma once

#include "client/session/session.h"

struct export_format;

/* The options of `auxtrace export`, which session->options->own points to. */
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
bool export_perfetto(struct session *session, struct output *output, GError **error);
bool export_sqlite(struct session *session, struct output *output, GError **error);
