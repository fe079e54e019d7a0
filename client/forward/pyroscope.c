#include "client/forward/pyroscope.h"

#include <string.h>

#include "client/base/member.h"
#include "client/forward/slices.h"
#include "client/live/labels.h"
#include "proto/wire.h"

enum {
    /* Pyroscope allows 30. Two are kept for each sample's comm, and for traced_hour. */
    MOST_LABELS = 28,
    MOST_VALUE_BYTES = 2048,
};

static json_t *shortened(const char *value)
{
    const char *end = strlen(value) > MOST_VALUE_BYTES
                          ? g_utf8_find_prev_char(value, value + MOST_VALUE_BYTES + 1)
                          : strchr(value, '\0');
    return json_stringn(value, end - value);
}

json_t *pyroscope_labels(const json_t *status, json_t *tags, const char *service, size_t *left_out)
{
    static const char *const reserved[] = {"capture", "comm", PYROSCOPE_TRUE_HOUR_LABEL, NULL};
    g_autoptr(json_t) given = json_object();
    labels_add(given, "", tags, reserved);
    labels_add(given, "", json_object_get(status, "labels"), reserved);
    const char *capture = member_text(status, "capture", "");
    json_t *labels = json_pack("{ss ss ss so}", "__name__", "auxtrace", "capture", capture,
                               "service_name", service && *service ? service : capture, "hostname",
                               wire_text(g_get_host_name()));
    *left_out = 0;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(given, name, value) {
        if (json_object_size(labels) < MOST_LABELS || json_object_get(labels, name))
            json_object_set_new(labels, name, shortened(json_string_value(value)));
        else
            ++*left_out;
    }
    return labels;
}

/* A gzip file ends with its uncompressed size. */
static int64_t uncompressed_size(GBytes *gzip)
{
    uint32_t size = 0;
    const char *start = g_bytes_get_data(gzip, NULL);
    memcpy(&size, start + g_bytes_get_size(gzip) - sizeof size, sizeof size);
    return GUINT32_FROM_LE(size);
}

json_t *pyroscope_series(const struct profile *profile, struct pprof_options times, json_t *labels,
                         const char *id, int64_t *bytes)
{
    /* Pyroscope makes a series of each set of sample labels, so thread IDs would swamp it. */
    times.only_comm = true;
    times.with_time = true;
    times.max_depth = SLICE_MOST_DEPTH;
    g_autoptr(GBytes) pprof = pprof_encode(profile, &times);
    g_autofree char *encoded =
        g_base64_encode(g_bytes_get_data(pprof, NULL), g_bytes_get_size(pprof));
    *bytes = uncompressed_size(pprof);
    json_t *pairs = json_array();
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, name, value) {
        json_array_append_new(pairs, json_pack("{ss sO}", "name", name, "value", value));
        *bytes += (int64_t)(strlen(name) + json_string_length(value));
    }
    return json_pack("{so s[{ss ss}]}", "labels", pairs, "samples", "ID", id, "rawProfile",
                     encoded);
}

GBytes *pyroscope_body(json_t *series)
{
    g_autoptr(json_t) request = json_pack("{sO}", "series", series);
    char *text = json_dumps(request, JSON_COMPACT);
    return g_bytes_new_with_free_func(text, strlen(text), free, text);
}
