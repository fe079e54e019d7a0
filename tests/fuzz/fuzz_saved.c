/*
 * A saved capture, through the client's reader and on through the daemon. Whatever is accepted is
 * then decoded again from its checkpoint, for samples, spans and another saved capture.
 */
#include "client/base/member.h"
#include "client/input/input.h"
#include "client/rpc/connection.h"
#include "daemon/base/log.h"
#include "daemon/server/server.h"
#include "proto/wire.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/saved_verdicts.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define CAPTURE "fuzz"

struct saved_verdicts saved_verdicts;

static void note_verdict(const uint8_t *data, size_t size, bool is_accepted)
{
    g_autoptr(GBytes) input = g_bytes_new(data, size);
    saved_verdicts.refused = saved_verdicts.refused ?: g_hash_table_new(NULL, NULL);
    if (!is_accepted) {
        g_hash_table_add(saved_verdicts.refused, GUINT_TO_POINTER(g_bytes_hash(input)));
        return;
    }
    g_bytes_unref(saved_verdicts.last_accepted);
    saved_verdicts.last_accepted = g_steal_pointer(&input);
}

/* Unlike a stage's, it keeps history. It too asserts that every budget has been given back. */
static void *serve(void *fd)
{
    static const struct config_source source = {
        .workers = (char *)"1", .is_private = true, .keeps_history = true};
    g_assert_true(server_run(config_load(&source, NULL), &source, fd, 1, NULL));
    return NULL;
}

static void ignore_warning(const char *message G_GNUC_UNUSED, void *context G_GNUC_UNUSED)
{
}

static void ignore_progress(uint64_t sent G_GNUC_UNUSED, uint64_t total G_GNUC_UNUSED,
                            void *context G_GNUC_UNUSED)
{
}

/* The parameters are JSON with single quotes. Returns whether the call succeeded. */
G_GNUC_PRINTF(4, 5)
static bool ask(struct connection *daemon, const char *method, bool more, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(json_t) parameters = json_loads(g_strdelimit(text, "'", '"'), 0, NULL);
    json_object_set_new(parameters, "capture", json_string(CAPTURE));
    g_assert_true(connection_send_call(daemon, method, parameters, more, NULL));

    g_autoptr(GError) error = NULL;
    for (bool continues = true; continues && !error;) {
        const char *message = connection_receive(daemon, &(size_t){0}, NULL);
        g_assert_nonnull(message);
        json_decref(connection_parse_reply(message, &continues, &error));
    }
    /* What has been accepted once must not be refused when it is saved again. */
    if (g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_PROTOCOL) ||
        g_error_matches(error, CONNECTION_ERROR, CONNECTION_ERROR_BAD_INPUT))
        g_assert_no_error(error);
    return !error;
}

/* Most of these decode the file again, so an input gets only some, by its size. */
static void query(struct connection *daemon, const json_t *status, size_t size)
{
    const json_t *span = json_object_get(status, "decoded_span");
    long long middle = member_number(span, "from") / 2 + member_number(span, "to") / 2;
    g_assert_true(ask(daemon, "GetStacks", false, "{'naming': {'insn': true}}"));
    g_assert_true(ask(daemon, "GetProfile", false,
                      "{'parts': {'blocks': true, 'edges': true, 'time': true}}"));
    if (size % 2)
        ask(daemon, "Subscribe", true,
            "{'history': true, 'itrace': 'bi7g4l2', 'calls': true, 'waits': true,"
            " 'naming': {'insn': true}}");
    else
        ask(daemon, "Subscribe", true, "{'history': true, 'itrace': 'i100nsg', 'calls': true}");
    if (size % 3 == 0)
        ask(daemon, "GetStacks", false, "{'at': %lld}", middle);
    else if (size % 3 == 1)
        ask(daemon, "GetProfile", false,
            "{'filter': {'time_from': %lld, 'inside': ['here']}, 'sum': {'min_ppm': 9}}", middle);
    else
        ask(daemon, "SaveCapture", true, "{}");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct input_options options = {.symfs = "/nonexistent",
                                                 .buildid_dir = "/nonexistent",
                                                 .warn = ignore_warning,
                                                 .progress = ignore_progress};
    int fd = memfd_create("saved", 0);
    g_assert_cmpint(write(fd, data, size), ==, (ssize_t)size);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autoptr(GError) error = NULL;
    g_autoptr(Input) input = input_open(path, &options, &error);
    close(fd);
    g_assert_true(!input != !error);
    if (!input) {
        note_verdict(data, size, false);
        return 0;
    }

    (void)signal(SIGPIPE, SIG_IGN);
    log_set_threshold(LOG_CRIT);
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    GThread *thread = g_thread_new("daemon", serve, &ends[1]);
    struct connection *daemon = connection_new(ends[0]);
    g_autofree char *text =
        input_push(input, ends[0], (struct auxtrace_capture){.name = CAPTURE}, &error);
    g_autoptr(json_t) status = text ? json_loads(text, 0, NULL) : NULL;
    g_assert_true(!status != !error);
    if (status)
        query(daemon, status, size);
    connection_free(daemon);
    g_thread_join(thread);
    note_verdict(data, size, status != NULL);
    return 0;
}
