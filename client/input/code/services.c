#include "client/input/code/services.h"

#include "client/input/code/cgroup.h"
#include "client/input/code/process.h"
#include "client/input/code/this_machine.h"

enum {
    MAX_KNOWN_GROUPS = 4096
};

struct services {
    struct feed *feed;
    const struct traced_machine *machine;
    enum {
        HOST_UNKNOWN,
        HOST_IS_THIS,
        HOST_IS_OTHER
    } host;
    GHashTable *known; /* from the text of /proc/PID/cgroup to its service */
};

struct services *services_new(struct feed *feed, const struct traced_machine *machine)
{
    struct services *services = g_new0(struct services, 1);
    services->feed = feed;
    services->machine = machine;
    services->known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return services;
}

void services_free(struct services *services)
{
    g_hash_table_unref(services->known);
    g_free(services);
}

static bool runs_here(struct services *services)
{
    if (services->host == HOST_UNKNOWN)
        services->host = services->machine->is_live &&
                                 this_machine_is_traced(services->feed->options, services->machine)
                             ? HOST_IS_THIS
                             : HOST_IS_OTHER;
    return services->host == HOST_IS_THIS;
}

static const char *service_of(struct services *services, const char *groups)
{
    char *service = g_hash_table_lookup(services->known, groups);
    if (service)
        return service;
    if (g_hash_table_size(services->known) >= MAX_KNOWN_GROUPS)
        g_hash_table_remove_all(services->known);
    service = cgroup_find_service(groups, "/") ?: g_strdup("");
    g_hash_table_insert(services->known, g_strdup(groups), service);
    return service;
}

/* If the process has already gone, the daemon leaves it in its parent's service. */
bool services_note_name(struct services *services, const struct auxtrace_sideband *comm,
                        GError **error)
{
    if (comm->pid != comm->tid || !runs_here(services))
        return true;
    g_autofree char *groups = process_read_cgroups(comm->pid, comm->comm.name);
    if (!groups)
        return true;
    struct auxtrace_sideband record = *comm;
    record.type = AUXTRACE_SERVICE;
    record.service = service_of(services, groups);
    return feed_sideband(services->feed, &record, error);
}
