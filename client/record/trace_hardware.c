#include "client/record/trace_hardware.h"

#include "client/rpc/filter.h"

/* On a machine that has none of these, the first driver is used to explain what is missing. */
static const struct trace_driver *const drivers[] = {&trace_driver_coresight};

char *trace_hardware_read_text(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

static char *directory_of(const struct trace_driver *driver, const char *sysfs)
{
    return g_build_filename(sysfs, "bus/event_source/devices", driver->event_name, NULL);
}

static const struct trace_driver *choose_driver(const char *sysfs)
{
    for (size_t i = 0; i < G_N_ELEMENTS(drivers); i++) {
        g_autofree char *directory = directory_of(drivers[i], sysfs);
        if (g_file_test(directory, G_FILE_TEST_IS_DIR))
            return drivers[i];
    }
    return drivers[0];
}

static GArray *find_online_cpus(const char *sysfs)
{
    g_autofree char *online = trace_hardware_read_text(sysfs, "devices/system/cpu/online");
    g_autofree char *all = g_strdup_printf("0-%u", g_get_num_processors() - 1);
    return filter_read_cpus(online ?: all, NULL) ?: g_array_new(false, false, sizeof(int32_t));
}

struct trace_hardware *trace_hardware_find(void)
{
    const char *sysfs = g_getenv("SYSFS_PATH") ?: "/sys";
    g_autoptr(GArray) online = find_online_cpus(sysfs);
    struct trace_hardware *hardware = g_new0(struct trace_hardware, 1);
    hardware->driver = choose_driver(sysfs);
    hardware->sysfs = sysfs;
    hardware->directory = directory_of(hardware->driver, sysfs);
    hardware->online_cpus = online->len;
    hardware->cpus = g_array_new(false, false, sizeof(int32_t));
    hardware->driver->probe(hardware, online);
    return hardware;
}

void trace_hardware_free(struct trace_hardware *hardware)
{
    if (!hardware)
        return;
    hardware->driver->free_state(hardware->driver_state);
    g_array_unref(hardware->cpus);
    g_free(hardware->shortage);
    g_free(hardware->directory);
    g_free(hardware);
}

static bool has_unit(const struct trace_hardware *hardware, int32_t cpu)
{
    for (guint i = 0; i < hardware->cpus->len; i++) {
        if (g_array_index(hardware->cpus, int32_t, i) == cpu)
            return true;
    }
    return false;
}

bool trace_hardware_check(const struct trace_hardware *hardware, const GArray *cpus,
                          const char *pid, GError **error)
{
    if (!hardware->driver->check(hardware, pid, error))
        return false;
    int32_t last = g_array_index(hardware->cpus, int32_t, hardware->cpus->len - 1);
    for (guint i = 0; cpus && i < cpus->len; i++) {
        int32_t cpu = g_array_index(cpus, int32_t, i);
        if (hardware->shortage && cpu > last)
            return TRACE_HARDWARE_REFUSE(error, "%s: leave CPU %d out of -C", hardware->shortage,
                                         cpu);
        if (!has_unit(hardware, cpu))
            return TRACE_HARDWARE_REFUSE(
                error, "CPU %d is not online, or has no trace unit: leave it out of -C", cpu);
    }
    return true;
}
