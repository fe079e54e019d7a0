/* The captures' statuses in Prometheus's text format. */
#include "client/base/member.h"
#include "client/live/labels.h"
#include "client/web/routes.h"
#include "proto/wire.h"

struct metric {
    const char *name;
    const char *help;
    void (*write)(GString *text, const struct metric *metric, json_t *status);
    const char *key;
    const char *detail; /* a key inside that one, or the name of the label that its keys become */
};

static void add_label(GString *text, const char *name, const char *value)
{
    g_string_append_printf(text, "%s=\"", name);
    for (; *value; value++) {
        if (strchr("\\\"\n", *value))
            g_string_append_c(text, '\\');
        g_string_append_c(text, *value == '\n' ? 'n' : *value);
    }
    g_string_append(text, "\",");
}

static void begin(GString *text, const struct metric *metric, const json_t *status)
{
    g_string_append_printf(text, "auxtrace_%s{", metric->name);
    add_label(text, "capture", member_text(status, "capture", ""));
    g_string_append_printf(text, "id=\"%lld\",", member_number(status, "id"));
}

static void end(GString *text, json_int_t value)
{
    g_string_truncate(text, text->len - 1); /* the last label's comma */
    g_string_append_printf(text, "} %lld\n", value);
}

static void write_number(GString *text, const struct metric *metric, json_t *status)
{
    begin(text, metric, status);
    const json_t *value = json_object_get(status, metric->key);
    if (metric->detail)
        value = json_object_get(value, metric->detail);
    end(text,
        json_is_array(value) ? (json_int_t)json_array_size(value) : json_integer_value(value));
}

static void write_by_key(GString *text, const struct metric *metric, json_t *status)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(json_object_get(status, metric->key), key, value) {
        begin(text, metric, status);
        add_label(text, metric->detail, key);
        end(text, json_integer_value(value));
    }
}

static void write_open(GString *text, const struct metric *metric, json_t *status)
{
    begin(text, metric, status);
    end(text, !g_str_equal(member_text(status, "state", ""), "closed"));
}

static void write_info(GString *text, const struct metric *metric, json_t *status)
{
    g_autoptr(json_t) labels = json_object();
    labels_add(labels, "label_", json_object_get(status, "labels"), (const char *const[]){NULL});
    begin(text, metric, status);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, name, value) {
        add_label(text, name, json_string_value(value));
    }
    end(text, 1);
}

static const struct metric metrics[] = {
    {"capture_info", "The capture's own labels.", write_info, NULL, NULL},
    {"capture_open", "1 until all of the capture is decoded.", write_open, NULL, NULL},
    {"instructions_total", "Instructions decoded.", write_number, "instructions", NULL},
    {"branches_total", "Taken branches decoded.", write_number, "branches", NULL},
    {"exceptions_total", "Exceptions decoded.", write_number, "exceptions", NULL},
    {"trace_received_bytes_total", "Trace received.", write_number, "bytes", "received"},
    {"trace_decoded_bytes_total", "Trace decoded.", write_number, "bytes", "decoded"},
    {"trace_skipped_bytes_total", "Trace not decoded.", write_number, "bytes", "skipped"},
    {"trace_queued_bytes", "Trace that waits to be decoded.", write_number, "bytes", "queued"},
    {"samples_delivered_total", "Samples sent to subscribers.", write_number, "samples",
     "delivered"},
    {"samples_dropped_total", "Samples that subscribers missed.", write_number, "samples",
     "dropped"},
    {"gaps_total", "Breaks in the trace.", write_by_key, "gaps", "reason"},
    {"limits_reached_total", "Times that a limit was reached.", write_by_key, "limits", "limit"},
    {"streams", "Trace streams.", write_number, "streams", NULL},
    {"threads", "Threads that were traced.", write_number, "threads", NULL},
    {"missing_images", "Files that trace reached and the daemon lacks.", write_number,
     "missing_images", NULL},
};

static void describe(GString *text, const char *name, const char *help)
{
    g_string_append_printf(text, "# HELP auxtrace_%s %s\n# TYPE auxtrace_%s %s\n", name, help, name,
                           g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void on_statuses(json_t *captures, const GError *error, void *http)
{
    g_autoptr(GString) text = g_string_new(NULL);
    describe(text, "up", "1 if the daemon answered.");
    g_string_append_printf(text, "auxtrace_up %d\n", error == NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(metrics) && json_array_size(captures) > 0; i++) {
        describe(text, metrics[i].name, metrics[i].help);
        for (size_t j = 0; j < json_array_size(captures); j++)
            metrics[i].write(text, &metrics[i], json_array_get(captures, j));
    }
    response_send(http, "text/plain; version=0.0.4; charset=utf-8", text->str, text->len);
}

void route_metrics(const struct web_request *request)
{
    web_request_statuses(request->live->queries, request->live->selection, on_statuses,
                         request->http);
}
