#include "client/session/session.h"

#include <signal.h>

#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/input/code/debuginfod.h"
#include "client/rpc/capture_choice.h"
#include "client/rpc/summary.h"
#include "client/samples/sample_fields.h"
#include "proto/wire.h"

static _Atomic bool interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static void on_warning(const char *message, void *user_data)
{
    struct session *session = user_data;
    progress_line_clear(&session->progress);
    terminal_say("warning: %s", message);
}

static void on_progress(uint64_t sent_bytes, uint64_t total_bytes, void *user_data)
{
    struct session *session = user_data;
    progress_line_update(&session->progress, sent_bytes, total_bytes);
}

/* A mistyped path would otherwise show only as missing code. */
static bool check_path(const char *option, const char *path, GFileTest kind, GError **error)
{
    if (!path || g_file_test(path, kind))
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "%s %s: no such %s", option, path,
                kind == G_FILE_TEST_IS_DIR ? "directory" : "file");
    return false;
}

/* Holds only what differs from the daemon's defaults. */
static json_t *naming_of(const struct options *options)
{
    const struct {
        const char *key;
        bool wanted;
    } extras[] = {
        {"inline", options->inlined},
        {"srcline", options->fields & FIELD_SRCLINE},
        {"insn", options->fields & FIELD_INSN},
        {"disasm", options->fields & FIELD_DISASM},
    };
    json_t *naming = json_object();
    if (options->no_demangle)
        json_object_set_new(naming, "demangle", json_false());
    for (size_t i = 0; i < G_N_ELEMENTS(extras); i++) {
        if (extras[i].wanted)
            json_object_set_new(naming, extras[i].key, json_true());
    }
    return naming;
}

static bool read_input_options(struct session *session, GError **error)
{
    const struct options *options = session->options;
    if (!check_path("--symfs", options->symfs, G_FILE_TEST_IS_DIR, error) ||
        !check_path("--buildid-dir", options->buildid_dir, G_FILE_TEST_IS_DIR, error) ||
        !check_path("--vmlinux", options->vmlinux, G_FILE_TEST_IS_REGULAR, error) ||
        !check_path("--guestvmlinux", options->guest_vmlinux, G_FILE_TEST_IS_REGULAR, error) ||
        !check_path("--kcore", options->kcore, G_FILE_TEST_IS_REGULAR, error) ||
        !check_path("--kallsyms", options->kallsyms, G_FILE_TEST_IS_REGULAR, error))
        return false;
    debuginfod_configure(options->debuginfod);
    session->buildid_dir = options->buildid_dir
                               ? g_strdup(options->buildid_dir)
                               : g_build_filename(g_get_home_dir(), ".debug", NULL);
    session->input_options = (struct input_options){
        .symfs = options->symfs,
        .vmlinux = options->vmlinux,
        .guest_vmlinux = options->guest_vmlinux,
        .kcore = options->kcore,
        .kallsyms = options->kallsyms,
        .ignore_timestamps = options->letters.ignore_timestamps,
        .trust_timestamps = options->letters.trust_timestamps,
        .keeps_only = options->keep_only,
        .wants_dwarf = options->wants_lines || options->inlined || options->fields & FIELD_SRCLINE,
        .daemon_is_private = options->private_daemon,
        .interrupted = &interrupted,
        .buildid_dir = session->buildid_dir,
        .save_code = options->save_code,
        .board = options->board,
        .warn = on_warning,
        .progress = on_progress,
        .user_data = session,
    };
    return true;
}

static bool open_input(struct session *session, GError **error)
{
    const struct options *options = session->options;
    if (options->groups & OPTIONS_RECORD)
        return read_input_options(session, error);
    if (!options->input)
        return true;
    if (!read_input_options(session, error))
        return false;
    session_name_capture(session, input_default_name(options->input));
    session->input = input_open(options->input, &session->input_options, error);
    return session->input != NULL;
}

static bool connect_to_daemon(struct session *session, GError **error)
{
    g_autoptr(GError) failure = NULL;
    const char *path = session->options->socket;
    session->queries = session->pushes =
        connection_open(path ? path : connection_default_path(), &failure);
    if (session->queries)
        return true;
    const char *advice = failure->code == G_FILE_ERROR_ACCES
                             ? "Ask for access to that socket"
                             : "Start auxtraced, name its socket with --socket or AUXTRACE_SOCKET";
    g_set_error(error, failure->domain, failure->code,
                "%s. %s, or give a query -i INPUT to decode a file without it.", failure->message,
                advice);
    return false;
}

static bool start_daemon(struct session *session, GError **error)
{
    const struct options *options = session->options;
    /* Any other span is known before the trace comes, so it is decoded as that does. */
    bool keeps_history = options->needs_history || options->filter_options.last;
    if (!private_daemon_start(&session->daemon, options->workers, options->decoder, keeps_history,
                              error))
        return false;
    session->queries = session->daemon.connections[0];
    session->pushes = session->daemon.connections[1];
    return true;
}

struct session *session_open(const struct options *options, GError **error)
{
    struct session *session = g_new0(struct session, 1);
    session->options = options;
    session->captures = g_strdupv(options->captures);
    session->filter = json_copy(options->filter);
    if (open_input(session, error) &&
        (options->private_daemon ? start_daemon : connect_to_daemon)(session, error))
        return session;
    session_close(session, NULL);
    return NULL;
}

bool session_close(struct session *session, GError **error)
{
    bool ended_well = true;
    if (session->daemon.pid > 0)
        ended_well = private_daemon_stop(&session->daemon, error);
    else
        connection_free(session->queries);
    input_free(session->input);
    g_free(session->buildid_dir);
    json_decref(session->filter);
    json_decref(session->views);
    g_strfreev(session->captures);
    g_free(session);
    return ended_well;
}

json_t *session_push(struct session *session, bool show_progress, GError **error)
{
    struct auxtrace_capture capture = {
        .name = session->captures[0],
        .labels = (const char *const *)session->options->labels,
        .shed = session->options->shed || session->options->groups & OPTIONS_RECORD,
        .base64 = session->options->base64,
    };
    session->has_pushed = true;
    session->progress = progress_line_start(show_progress);
    /*
     * Ctrl-C also reaches perf, which then writes its last trace, so only a second Ctrl-C kills us.
     */
    struct sigaction before;
    sigaction(SIGINT, NULL, &before);
    if (session->input->is_pipe && before.sa_handler != SIG_IGN)
        sigaction(SIGINT,
                  &(struct sigaction){.sa_handler = on_interrupt,
                                      .sa_flags = (int)(SA_RESTART | SA_RESETHAND)},
                  NULL);
    g_autofree char *status =
        input_push(session->input, connection_socket(session->pushes), capture, error);
    sigaction(SIGINT, &before, NULL);
    progress_line_clear(&session->progress);
    return status ? json_loads(status, 0, NULL) : NULL;
}

bool session_push_once(struct session *session, GError **error)
{
    if (!session->input || session->has_pushed)
        return true;
    g_autoptr(json_t) status = session_push(session, true, error);
    if (status) {
        summary_say_losses(status);
        summary_say_limits(status, SUMMARY_OF_THREADS);
    }
    return status != NULL;
}

void session_report_push(const struct session *session, json_t *status, struct output *output)
{
    summary_say_losses(status);
    summary_say_limits(status, SUMMARY_OF_THREADS);
    if (session->options->json) {
        output_json_line(output, status);
        return;
    }
    output_name(output, session->captures[0]);
    /* Trace that is only kept counts as skipped. What was received also has the framing. */
    if (session->options->keep_only)
        output_printf(output, ": kept the last %lld of %lld bytes of trace\n",
                      member_number(json_object_get(status, "history"), "bytes"),
                      member_number(json_object_get(status, "bytes"), "skipped"));
    else
        output_printf(output, ": decoded %lld instructions from %lld bytes of trace\n",
                      member_number(status, "instructions"),
                      member_number(json_object_get(status, "bytes"), "received"));
}

void session_name_capture(struct session *session, char *name)
{
    if (!session->captures[0]) {
        g_strfreev(session->captures);
        session->captures = g_strdupv((char *[]){name, NULL});
    }
    g_free(name);
}

char *session_describe_captures(const struct session *session)
{
    return session->captures[0] ? g_strjoinv(", ", session->captures) : g_strdup("all captures");
}

json_t *session_choice(const struct session *session)
{
    json_t *parameters = json_object();
    if (session->views)
        json_object_set(parameters, "captures", session->views);
    else if (session->options->input && session->captures[0])
        json_object_set_new(parameters, "capture", wire_text(session->captures[0]));
    else
        capture_choice_set(parameters, session->captures);
    return parameters;
}

json_t *session_statuses(struct session *session, GError **error)
{
    g_autoptr(json_t) parameters = session_choice(session);
    g_autoptr(json_t) reply = connection_call(session->queries, "GetStatus", parameters, error);
    return reply ? json_incref(json_object_get(reply, "captures")) ?: json_array() : NULL;
}

json_t *session_selection(const struct session *session)
{
    json_t *parameters = session_choice(session);
    if (json_object_size(session->filter) > 0)
        json_object_set(parameters, "filter", session->filter);
    g_autoptr(json_t) naming = naming_of(session->options);
    if (json_object_size(naming) > 0)
        json_object_set(parameters, "naming", naming);
    return parameters;
}
