#include "client/forward/push.h"

#include <string.h>

#include "client/live/labels.h"
#include "proto/wire.h"

static json_t *series_labels(const json_t *status, json_t *tags)
{
    json_t *name = json_object_get(status, "capture");
    g_autoptr(json_t) labels = json_pack("{ss sO*}", "__name__", "auxtrace", "capture", name);
    g_autoptr(json_t) defaults =
        json_pack("{sO* so}", "service_name", name, "hostname", wire_text(g_get_host_name()));
    labels_add(labels, "", tags);
    labels_add(labels, "", json_object_get(status, "labels"));
    labels_add(labels, "", defaults);

    json_t *pairs = json_array();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(labels, key, value) {
        json_array_append_new(pairs, json_pack("{ss sO}", "name", key, "value", value));
    }
    return pairs;
}

Push *push_new(const Profile *profile, struct pprof_options times, const json_t *status,
               json_t *tags)
{
    /* Pyroscope makes a series of each set of sample labels, so thread IDs would swamp it. */
    times.no_thread_ids = true;
    times.no_capture_labels = true;
    g_autoptr(GBytes) pprof = pprof_encode(profile, &times);
    g_autofree char *encoded =
        g_base64_encode(g_bytes_get_data(pprof, NULL), g_bytes_get_size(pprof));
    g_autofree char *id = g_uuid_string_random();
    g_autoptr(json_t) request =
        json_pack("{s[{so s[{ss ss}]}]}", "series", "labels", series_labels(status, tags),
                  "samples", "ID", id, "rawProfile", encoded);
    char *text = json_dumps(request, JSON_COMPACT);

    Push *push = g_new(Push, 1);
    push->body = g_bytes_new_with_free_func(text, strlen(text), free, text);
    push->instructions = profile->instructions;
    return push;
}

void push_free(Push *push)
{
    g_bytes_unref(push->body);
    g_free(push);
}
