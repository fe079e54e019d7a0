/*
 * What a command works with: a connection to a daemon, and the input if there is one. The daemon is
 * the running service or, with -i, a private one that the session starts and stops. A session
 * belongs to the main thread. With a private daemon, a second thread may call session_push().
 */
#pragma once

#include "client/input/input.h"
#include "client/session/options.h"
#include "client/session/private_daemon.h"
#include "client/session/progress_line.h"

struct session {
    const struct options *options;
    char **captures; /* as they were typed; empty for all. With an input, its capture's name */
    json_t *filter;  /* its own copy of the options' */
    json_t *views;   /* the CaptureChoices that stand in for the captures; or NULL */
    struct connection *queries;
    struct connection *pushes; /* the same as `queries`, except with a private daemon */
    struct private_daemon daemon;
    struct input *input; /* or NULL. `auxtrace record` sets it itself */
    bool has_pushed;
    struct input_options input_options;
    char *buildid_dir;
    struct progress_line progress;
};

/* Borrows the options. */
struct session *session_open(const struct options *options, GError **error);

/* Frees the session. Fails if a private daemon did not end well. */
bool session_close(struct session *session, GError **error);

/* Pushes the input. Returns the capture's status, for the caller to release. */
json_t *session_push(struct session *session, bool show_progress, GError **error);

/* Pushes the input, if there is one that has not been pushed, and says what it lost. */
bool session_push_once(struct session *session, GError **error);

/* Prints what a command says once the capture that it pushed has closed with this status. */
void session_report_push(const struct session *session, json_t *status, struct output *output);

/* Names the capture that is to be pushed, unless the user has. Takes ownership of the name. */
void session_name_capture(struct session *session, char *name);

/* Such as "boot, #3" or "all captures", for the caller to free. */
char *session_describe_captures(const struct session *session);

/* New parameters that pick the captures. The second also apply the filter and say how code is
 * named. */
json_t *session_choice(const struct session *session);
json_t *session_selection(const struct session *session);

/* A new array with the status of each of its captures, without its filter. */
json_t *session_statuses(struct session *session, GError **error);
