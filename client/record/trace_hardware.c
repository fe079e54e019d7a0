#include "client/record/trace_hardware.h"

#include <string.h>

#include "client/record/host.h"
#include "client/rpc/filter.h"

#define REFUSE(error, ...)                                                                         \
    (g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NODEV, __VA_ARGS__), false)

enum {
    TRCIDR0_TIMESTAMP_SIZE = 0x1f << 24,
    TRCIDR2_CONTEXT_ID_SIZE = 0x1f << 5,
    TS_SOURCE_VIRTUAL = 1,
    CPUS_WITH_FIXED_IDS = 48,
    TRACE_IDS = 110, /* of 111, as a system trace unit may have one */
};

static char *read_text(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, NULL);
    char *text = NULL;
    return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

static int64_t read_number(const char *directory, const char *name, int64_t fallback)
{
    g_autofree char *text = read_text(directory, name);
    return text ? g_ascii_strtoll(text, NULL, 0) : fallback;
}

/* A unit with no ID registers there is an ETMv3, for which perf knows the defaults. */
static void add_unit(struct trace_hardware *hardware, int32_t cpu)
{
    g_autofree char *unit = g_strdup_printf("%s/cpu%d", hardware->directory, cpu);
    if (!g_file_test(unit, G_FILE_TEST_IS_DIR))
        return;
    g_array_append_val(hardware->cpus, cpu);
    hardware->has_timestamps &=
        (read_number(unit, "trcidr/trcidr0", -1) & TRCIDR0_TIMESTAMP_SIZE) != 0;
    hardware->has_context_ids &=
        (read_number(unit, "trcidr/trcidr2", -1) & TRCIDR2_CONTEXT_ID_SIZE) != 0;
    hardware->counts_kernel_time &= read_number(unit, "ts_source", -1) == TS_SOURCE_VIRTUAL;
}

static void find_units(struct trace_hardware *hardware, const char *sysfs)
{
    g_autofree char *online = read_text(sysfs, "devices/system/cpu/online");
    g_autofree char *all = g_strdup_printf("0-%u", g_get_num_processors() - 1);
    g_autoptr(GArray) cpus = filter_read_cpus(online ?: all, NULL);
    hardware->has_timestamps = hardware->has_context_ids = hardware->counts_kernel_time = true;
    for (; cpus && hardware->online_cpus < cpus->len; hardware->online_cpus++)
        add_unit(hardware, g_array_index(cpus, int32_t, hardware->online_cpus));
}

static enum sink_kind kind_of_sink(const char *name)
{
    if (g_str_has_prefix(name, "trbe"))
        return SINK_TRBE;
    return g_str_has_prefix(name, "tmc_etr") ? SINK_ETR : SINK_ON_CHIP;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

static void find_sinks(struct trace_hardware *hardware)
{
    g_autofree char *path = g_build_filename(hardware->directory, "sinks", NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    hardware->sink_kind = SINK_NONE;
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        if (g_str_has_prefix(name, "tpiu")) /* a port, which perf cannot read */
            continue;
        g_ptr_array_add(hardware->sinks, g_strdup(name));
        hardware->sink_kind = MIN(hardware->sink_kind, kind_of_sink(name));
    }
    g_ptr_array_sort(hardware->sinks, compare_names);
}

/* Such a kernel computes a CPU's trace ID from its number, and runs past the valid ones. */
static bool has_fixed_ids(void)
{
    return host_kernel_is_before("6.3");
}

/* Since Linux 6.12, each sink has IDs of its own. */
static guint count_trace_ids(const struct trace_hardware *hardware)
{
    guint sinks = 0;
    for (guint i = 0; i < hardware->sinks->len; i++)
        sinks += kind_of_sink(hardware->sinks->pdata[i]) == hardware->sink_kind;
    return TRACE_IDS * (host_kernel_is_before("6.12") ? 1 : sinks);
}

static void drop_units_without_ids(struct trace_hardware *hardware)
{
    GArray *cpus = hardware->cpus;
    if (hardware->sink_kind == SINK_TRBE || hardware->sink_kind == SINK_NONE)
        return;
    bool are_fixed = has_fixed_ids();
    guint kept = MIN(cpus->len, count_trace_ids(hardware));
    while (are_fixed && kept > 0 && g_array_index(cpus, int32_t, kept - 1) >= CPUS_WITH_FIXED_IDS)
        kept--;
    if (kept < cpus->len)
        hardware->shortage = g_strdup_printf("this kernel has too few trace IDs for a shared sink, "
                                             "so CPUs from %d up are not traced",
                                             g_array_index(cpus, int32_t, kept));
    g_array_set_size(cpus, kept);
}

struct trace_hardware *trace_hardware_find(void)
{
    const char *sysfs = g_getenv("SYSFS_PATH") ?: "/sys";
    struct trace_hardware *hardware = g_new0(struct trace_hardware, 1);
    hardware->directory = g_build_filename(sysfs, "bus/event_source/devices/cs_etm", NULL);
    hardware->has_driver = g_file_test(hardware->directory, G_FILE_TEST_IS_DIR);
    hardware->cpus = g_array_new(false, false, sizeof(int32_t));
    hardware->sinks = g_ptr_array_new_with_free_func(g_free);
    find_units(hardware, sysfs);
    find_sinks(hardware);
    drop_units_without_ids(hardware);
    return hardware;
}

void trace_hardware_free(struct trace_hardware *hardware)
{
    if (!hardware)
        return;
    g_ptr_array_unref(hardware->sinks);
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
    if (!hardware->has_driver)
        return REFUSE(error,
                      "no trace hardware: there is no %s. It needs an Arm machine with CoreSight, "
                      "which virtual machines seldom have, and a kernel with CONFIG_CORESIGHT: try "
                      "modprobe coresight-etm4x",
                      hardware->directory);
    if (hardware->cpus->len == 0)
        return REFUSE(error, "no trace hardware: no CPU has a trace unit. Try modprobe "
                             "coresight-etm4x, and check that the firmware describes them");
    if (hardware->sink_kind == SINK_NONE)
        return REFUSE(error, "no trace hardware: the trace units have no sink. Try modprobe "
                             "coresight-trbe, or modprobe -a coresight-tmc coresight-funnel "
                             "coresight-replicator");
    int32_t last = g_array_index(hardware->cpus, int32_t, hardware->cpus->len - 1);
    /* perf follows a process to every CPU, where such a kernel would mix up the trace of two. */
    if (pid && hardware->shortage && has_fixed_ids() &&
        host_last_cpu_of((int)g_ascii_strtoll(pid, NULL, 10)) > last)
        return REFUSE(error, "%s: keep the process on the others, with taskset -c 0-%d",
                      hardware->shortage, last);
    for (guint i = 0; cpus && i < cpus->len; i++) {
        int32_t cpu = g_array_index(cpus, int32_t, i);
        if (hardware->shortage && cpu > last)
            return REFUSE(error, "%s: leave CPU %d out of -C", hardware->shortage, cpu);
        if (!has_unit(hardware, cpu))
            return REFUSE(error, "CPU %d is not online, or has no trace unit: leave it out of -C",
                          cpu);
    }
    return true;
}
