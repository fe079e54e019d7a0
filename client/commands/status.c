#include "client/base/duration.h"
#include "client/base/member.h"
#include "client/base/terminal.h"
#include "client/rpc/summary.h"
#include "client/session/command.h"
#include "client/session/history.h"
#include "proto/wire.h"

static void write_id(struct output *output, const json_t *object, const char *key, int width)
{
    if (json_is_integer(json_object_get(object, key)))
        output_printf(output, " %*lld", width, member_number(object, key));
    else
        output_printf(output, " %*s", width, "-");
}

static void write_column(struct output *output, const json_t *object, const char *key, int width)
{
    const char *text = member_text(object, key, "-");
    g_autofree char *escaped = terminal_escape(text, strlen(text));
    output_printf(output, "  %-*s", width, escaped);
}

static void write_times(struct output *output, const json_t *span)
{
    const json_t *from = json_object_get(span, "from");
    const json_t *to = json_object_get(span, "to");
    output_printf(
        output, "from %s to %s\n",
        json_is_integer(from) ? duration_format_time(json_integer_value(from)).text : "the start",
        json_is_integer(to) ? duration_format_time(json_integer_value(to)).text : "the end");
}

static void write_history(struct output *output, const json_t *status)
{
    if (json_object_get(status, "clip_of")) {
        output_text(output, "  Clip of:  ");
        output_name(output, member_text(status, "clip_of", ""));
        output_text(output, "\n");
    }
    if (json_object_get(status, "span")) {
        output_text(output, "  Span:     ");
        write_times(output, json_object_get(status, "span"));
    }
    const json_t *history = json_object_get(status, "history");
    if (json_is_object(history)) {
        output_printf(output, "  History:  %lld bytes%s, ", member_number(history, "bytes"),
                      json_object_get(status, "keep_only") ? " kept and not decoded" : "");
        if (json_is_integer(json_object_get(history, "from")))
            write_times(output, history);
        else
            output_text(output, "with no times\n");
    }
}

static void write_totals(struct output *output, const json_t *status)
{
    output_text(output, "Capture ");
    output_name(output, member_text(status, "capture", "-"));
    output_printf(output, " (id %lld, ", member_number(status, "id"));
    output_name(output, member_text(status, "state", "-"));
    output_text(output, json_is_true(json_object_get(status, "live")) ? ", live)\n" : ")\n");

    const char *key = NULL;
    json_t *value = NULL;
    json_t *labels = json_object_get(status, "labels");
    json_object_foreach(labels, key, value) {
        output_text(output, "  Label:    ");
        output_name(output, key);
        output_text(output, "=");
        output_name(output, member_text(labels, key, ""));
        output_text(output, "\n");
    }
    output_printf(output, "  Executed: %lld instructions, %lld taken branches, %lld exceptions\n",
                  member_number(status, "instructions"), member_number(status, "branches"),
                  member_number(status, "exceptions"));
    const json_t *bytes = json_object_get(status, "bytes");
    output_printf(output, "  Bytes:    %lld received: %lld decoded, %lld skipped, %lld queued\n",
                  member_number(bytes, "received"), member_number(bytes, "decoded"),
                  member_number(bytes, "skipped"), member_number(bytes, "queued"));
    write_history(output, status);
    const json_t *share = json_object_get(status, "traced_share");
    if (json_is_number(share))
        output_printf(output, "  Traced:   %.3g%% of the time\n", 100 * json_number_value(share));
    g_autofree char *gaps = summary_of_gaps(status);
    output_text(output, "  Gaps:     ");
    output_name(output, *gaps ? gaps : "none");
    output_text(output, "\n");
    g_autofree char *patches = summary_of_patches(status);
    if (patches)
        output_printf(output, "            %s\n", patches);
    json_object_foreach(json_object_get(status, "limits"), key, value) {
        g_autofree char *limit = summary_of_limit(key, json_integer_value(value));
        output_text(output, "  Limit:    ");
        output_name(output, limit);
        output_text(output, "\n");
    }
    json_int_t released = member_number(status, "released_images");
    if (released > 0)
        output_printf(output,
                      "  Released: %lld unmapped %s, to make room: counts and names stay, but not "
                      "lines or edges\n",
                      released, released == 1 ? "image" : "images");
}

static void write_stream(struct output *output, const json_t *stream)
{
    write_column(output, stream, "sink", 10);
    output_printf(output, " 0x%02llx", member_number(stream, "trace_id"));
    write_id(output, stream, "cpu", 4);
    write_column(output, stream, "protocol", 8);
    write_column(output, stream, "decoder", 7);
    output_printf(output, " %14lld %13lld %11lld\n", member_number(stream, "instructions"),
                  member_number(stream, "branches"), member_number(stream, "exceptions"));
}

static void write_thread(struct output *output, const json_t *thread)
{
    write_id(output, thread, "pid", 8);
    write_id(output, thread, "tid", 8);
    write_id(output, thread, "cpu", 4);
    output_printf(output, " %14lld", member_number(thread, "instructions"));
    write_column(output, thread, "comm", 0);
    output_text(output, "\n");
}

static void write_missing_image(struct output *output, const json_t *image)
{
    write_id(output, image, "gaps", 8);
    write_id(output, image, "bytes", 12);
    write_column(output, image, "path", 0);
    if (member_text(image, "build_id", NULL)) {
        output_printf(output, "\n%24sbuild ID ", "");
        output_name(output, member_text(image, "build_id", NULL));
    }
    output_printf(output, "\n%24ssupply it with %s\n", "", summary_advice(image));
}

static void write_status(struct output *output, const json_t *status)
{
    static const struct {
        const char *key;
        const char *heading;
        void (*write_row)(struct output *output, const json_t *row);
    } tables[] = {
        {"streams",
         "  SINK         ID  CPU  PROTOCOL  DECODER   INSTRUCTIONS      BRANCHES  EXCEPTIONS",
         write_stream},
        {"threads", "      PID      TID  CPU   INSTRUCTIONS  COMM", write_thread},
        {"missing_images", "     GAPS   BYTES LOST  MISSING IMAGE", write_missing_image},
    };
    write_totals(output, status);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        const json_t *rows = json_object_get(status, tables[i].key);
        if (json_array_size(rows) > 0)
            output_printf(output, "\n%s\n", tables[i].heading);
        for (size_t row = 0; row < json_array_size(rows); row++)
            tables[i].write_row(output, json_array_get(rows, row));
    }
}

static json_t *ask(struct session *session, GError **error)
{
    const struct filter_options *filter = &session->options->filter_options;
    bool has_span = filter->time || filter->last;
    if (!(has_span ? history_open_views(session, false, error) : session_push_once(session, error)))
        return NULL;
    g_autoptr(json_t) parameters = session_selection(session);
    if (!has_span && !session->captures[0])
        json_object_set_new(parameters, "clips", json_true());
    return connection_call(session->queries, "GetStatus", parameters, error);
}

static bool run(struct session *session, struct output *output, GError **error)
{
    g_autoptr(json_t) reply = ask(session, error);
    if (!reply)
        return false;
    json_t *captures = json_object_get(reply, "captures");
    for (size_t i = 0; i < json_array_size(captures); i++) {
        json_t *status = json_array_get(captures, i);
        /* A view's own ID goes with this connection. */
        if (json_object_get(status, "view_of"))
            json_object_set(status, "id", json_object_get(status, "view_of"));
        json_object_del(status, "view_of");
        if (session->options->json) {
            output_json_line(output, status);
        } else {
            output_text(output, i > 0 ? "\n" : "");
            write_status(output, status);
        }
    }
    if (json_array_size(captures) == 0 && !session->options->json)
        terminal_say("the daemon has no captures: send one with auxtrace push");
    return true;
}

const struct command status_command = {
    .name = "status",
    .arguments = "[OPTION]...",
    .summary = "print what was decoded, and what was not",
    .description =
        "Prints each capture's totals, gaps, limits, streams, threads and missing images.\n"
        "Filters pick the streams and threads that are listed.",
    .examples = "  auxtrace status\n"
                "  auxtrace status -i perf.data --symfs /srv/rootfs --json\n",
    .option_groups = OPTIONS_OF_QUERIES & ~OPTIONS_NAMING,
    .run = run,
};
