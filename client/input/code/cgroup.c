#include "client/input/code/cgroup.h"

#include <string.h>

#include "proto/wire.h"

enum {
    CONTAINER_ID_DIGITS = 64,
    SHORT_ID_DIGITS = 12,
    MAX_SERVICE_BYTES = 255,
};

static json_t *load_json(const char *root, const char *path)
{
    g_autofree char *whole = g_build_filename(root, path, NULL);
    return json_load_file(whole, 0, NULL);
}

/* Whatever the runtime, the kubelet links each log as POD_NAMESPACE_CONTAINER-ID.log. */
static char *name_in_kubernetes(const char *root, const char *id)
{
    g_autofree char *path = g_build_filename(root, "var/log/containers", NULL);
    g_autofree char *end = g_strconcat("-", id, ".log", NULL);
    g_autoptr(GDir) logs = g_dir_open(path, 0, NULL);
    for (const char *log = NULL; logs && (log = g_dir_read_name(logs));) {
        if (!g_str_has_suffix(log, end))
            continue;
        g_autofree char *start = g_strndup(log, strlen(log) - strlen(end));
        g_auto(GStrv) parts = g_strsplit(start, "_", -1);
        if (g_strv_length(parts) == 3)
            return g_strconcat(parts[1], "/", parts[2], NULL);
    }
    return NULL;
}

/*
 * containerd writes this file before the container starts, so it comes before the kubelet's link.
 */
static char *name_in_containerd(const char *root, const char *id)
{
    g_autofree char *path = g_strconcat("run/containerd/io.containerd.runtime.v2.task/k8s.io/", id,
                                        "/config.json", NULL);
    g_autoptr(json_t) config = load_json(root, path);
    const json_t *notes = json_object_get(config, "annotations");
    const char *space =
        json_string_value(json_object_get(notes, "io.kubernetes.cri.sandbox-namespace"));
    const char *name =
        json_string_value(json_object_get(notes, "io.kubernetes.cri.container-name"));
    return space && name ? g_strconcat(space, "/", name, NULL) : NULL;
}

static char *name_in_docker(const char *root, const char *id)
{
    g_autofree char *path = g_strconcat("var/lib/docker/containers/", id, "/config.v2.json", NULL);
    g_autoptr(json_t) config = load_json(root, path);
    const char *name = json_string_value(json_object_get(config, "Name"));
    return name ? g_strdup(name + (*name == '/')) : NULL;
}

static char *name_in_podman(const char *root, const char *id)
{
    g_autoptr(json_t) list =
        load_json(root, "var/lib/containers/storage/overlay-containers/containers.json");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *container = json_array_get(list, i);
        if (g_strcmp0(json_string_value(json_object_get(container, "id")), id) == 0)
            return g_strdup(
                json_string_value(json_array_get(json_object_get(container, "names"), 0)));
    }
    return NULL;
}

static char *name_container(const char *root, const char *id)
{
    return name_in_containerd(root, id)   ?: name_in_kubernetes(root, id)
           ?: name_in_docker(root, id)    ?: name_in_podman(root, id)
           ?: g_strndup(id, SHORT_ID_DIGITS);
}

/*
 * Finds the ID in a name such as ID, docker-ID.scope or slice:cri-containerd:ID. The group of
 * conmon, a container's monitor, has such a name too, but is outside the container.
 */
static char *container_id_in(const char *part)
{
    size_t end = strlen(part) - (g_str_has_suffix(part, ".scope") ? strlen(".scope") : 0);
    if (end < CONTAINER_ID_DIGITS || strstr(part, "conmon"))
        return NULL;
    const char *id = part + end - CONTAINER_ID_DIGITS;
    bool is_id = strspn(id, "0123456789abcdef") == CONTAINER_ID_DIGITS &&
                 (id == part || strchr("-:", id[-1]));
    return is_id ? g_strndup(id, CONTAINER_ID_DIGITS) : NULL;
}

/*
 * The service is the outermost container, as that may run a systemd of its own. Outside containers
 * it is the innermost unit.
 */
static char *service_at(const char *path, const char *root)
{
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    const char *unit = NULL;
    for (char **part = parts; *part; part++) {
        g_autofree char *id = container_id_in(*part);
        if (id)
            return name_container(root, id);
        if (g_str_has_prefix(*part, "lxc.payload."))
            return g_strdup(*part + strlen("lxc.payload."));
        if (g_pattern_match_simple("machine-*.scope", *part) ||
            g_pattern_match_simple("systemd-nspawn@*.service", *part))
            return g_strdup(*part);
        /* A user's own systemd holds all their programs, so it is not a service. */
        if (g_str_has_suffix(*part, ".service") && !g_str_has_prefix(*part, "user@"))
            unit = *part;
    }
    return g_strdup(unit);
}

char *cgroup_find_service(const char *groups, const char *root)
{
    g_auto(GStrv) lines = g_strsplit(groups, "\n", -1);
    for (char **line = lines; *line; line++) {
        /* NUMBER:CONTROLLERS:PATH. Units are in the unified hierarchy, or in systemd's own. */
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) < 3 || (*fields[1] && !g_str_equal(fields[1], "name=systemd")))
            continue;
        g_autofree char *found = service_at(fields[2], root);
        if (!found || !*found)
            continue;
        char *service = g_utf8_make_valid(found, -1);
        if (strlen(service) > MAX_SERVICE_BYTES)
            *g_utf8_find_prev_char(service, service + MAX_SERVICE_BYTES + 1) = '\0';
        return service;
    }
    return NULL;
}
