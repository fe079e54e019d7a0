/*
 * CoreSight, as Linux's cs_etm driver shows it. Each CPU has a trace unit, which sends its trace to
 * a sink. A TRBE is one CPU's own sink. The other kinds are shared, and then each unit needs a
 * trace ID, of which a large machine can run short.
 */
#include "client/record/trace_hardware.h"

#include <string.h>

#include "client/record/host.h"

#define MIDR_IMPLEMENTER_AND_PART 0xff00fff0u

enum {
    TRCIDR0_TIMESTAMP_SIZE = 0x1f << 24,
    TRCIDR2_CONTEXT_ID_SIZE = 0x1f << 5,
    TS_SOURCE_VIRTUAL = 1,
    CPUS_WITH_FIXED_IDS = 48,
    TRACE_IDS = 110, /* there are 111, but a system trace unit may have one */
    MAX_NAMED_SINKS = 4,
};

/* Best first, which is also how the kernel chooses. */
enum sink_kind {
    SINK_TRBE,
    SINK_ETR,
    SINK_ON_CHIP, /* an ETF, an ETB or the like, which holds little */
    SINK_NONE,
};

struct sink_list {
    GPtrArray *names; /* sorted */
    enum sink_kind best_kind;
};

static int64_t read_number(const char *directory, const char *name, int64_t fallback)
{
    g_autofree char *text = trace_hardware_read_text(directory, name);
    return text ? g_ascii_strtoll(text, NULL, 0) : fallback;
}

/* A unit that lacks these ID registers is an ETMv3, for which perf's defaults are right. */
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

static struct sink_list *find_sinks(const char *directory)
{
    struct sink_list *sinks = g_new(struct sink_list, 1);
    *sinks = (struct sink_list){g_ptr_array_new_with_free_func(g_free), SINK_NONE};
    g_autofree char *path = g_build_filename(directory, "sinks", NULL);
    g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
    for (const char *name = NULL; listing && (name = g_dir_read_name(listing));) {
        if (g_str_has_prefix(name, "tpiu")) /* a port, which perf cannot read */
            continue;
        g_ptr_array_add(sinks->names, g_strdup(name));
        sinks->best_kind = MIN(sinks->best_kind, kind_of_sink(name));
    }
    g_ptr_array_sort(sinks->names, compare_names);
    return sinks;
}

static void free_state(void *driver_state)
{
    struct sink_list *sinks = driver_state;
    g_ptr_array_unref(sinks->names);
    g_free(sinks);
}

/*
 * A kernel before 6.3 computes a CPU's trace ID from its number, so higher CPUs get invalid ones.
 */
static bool has_fixed_ids(void)
{
    return host_kernel_is_before("6.3");
}

/* Since Linux 6.12, each sink has IDs of its own. */
static guint count_trace_ids(const struct sink_list *sinks)
{
    guint count = 0;
    for (guint i = 0; i < sinks->names->len; i++)
        count += kind_of_sink(sinks->names->pdata[i]) == sinks->best_kind;
    return TRACE_IDS * (host_kernel_is_before("6.12") ? 1 : count);
}

static void drop_units_without_ids(struct trace_hardware *hardware, const struct sink_list *sinks)
{
    GArray *cpus = hardware->cpus;
    if (sinks->best_kind == SINK_TRBE || sinks->best_kind == SINK_NONE)
        return;
    bool are_fixed = has_fixed_ids();
    guint kept = MIN(cpus->len, count_trace_ids(sinks));
    while (are_fixed && kept > 0 && g_array_index(cpus, int32_t, kept - 1) >= CPUS_WITH_FIXED_IDS)
        kept--;
    if (kept < cpus->len)
        hardware->shortage = g_strdup_printf("this kernel has too few trace IDs for a shared sink, "
                                             "so CPUs from %d up are not traced",
                                             g_array_index(cpus, int32_t, kept));
    g_array_set_size(cpus, kept);
}

/*
 * The driver works around errata in these cores' TRBEs by starting only at a page boundary, and
 * with more than a page to spare. In snapshot mode it arranges neither, and so fails to restart.
 */
static bool has_trbe_errata(const struct trace_hardware *hardware)
{
    static const uint32_t cores[] = {
        0x4100d470, /* Cortex-A710 */
        0x4100d480, /* Cortex-X2 */
        0x4100d490, /* Neoverse N2 */
        0x6d00d490, /* Cobalt 100 */
    };
    for (guint i = 0; i < hardware->cpus->len; i++) {
        g_autofree char *registers =
            g_strdup_printf("%s/devices/system/cpu/cpu%d/regs/identification", hardware->sysfs,
                            g_array_index(hardware->cpus, int32_t, i));
        uint32_t core = (uint32_t)read_number(registers, "midr_el1", 0) & MIDR_IMPLEMENTER_AND_PART;
        for (size_t j = 0; j < G_N_ELEMENTS(cores); j++) {
            if (core == cores[j])
                return true;
        }
    }
    return false;
}

static void probe(struct trace_hardware *hardware, const GArray *online)
{
    hardware->has_timestamps = hardware->has_context_ids = hardware->counts_kernel_time = true;
    for (guint i = 0; i < online->len; i++)
        add_unit(hardware, g_array_index(online, int32_t, i));
    struct sink_list *sinks = find_sinks(hardware->directory);
    hardware->driver_state = sinks;
    hardware->shares_buffers = sinks->best_kind != SINK_TRBE;
    hardware->holds_little = sinks->best_kind == SINK_ON_CHIP;
    hardware->can_overwrite = sinks->best_kind != SINK_TRBE || !has_trbe_errata(hardware);
    drop_units_without_ids(hardware, sinks);
}

static bool check(const struct trace_hardware *hardware, const char *pid, GError **error)
{
    const struct sink_list *sinks = hardware->driver_state;
    if (!g_file_test(hardware->directory, G_FILE_TEST_IS_DIR))
        return TRACE_HARDWARE_REFUSE(
            error,
            "no trace hardware: there is no %s. It needs an Arm machine with CoreSight, "
            "which virtual machines seldom have, and a kernel with CONFIG_CORESIGHT: try "
            "modprobe coresight-etm4x",
            hardware->directory);
    if (hardware->cpus->len == 0)
        return TRACE_HARDWARE_REFUSE(error,
                                     "no trace hardware: no CPU has a trace unit. Try modprobe "
                                     "coresight-etm4x, and check that the firmware describes them");
    if (sinks->best_kind == SINK_NONE)
        return TRACE_HARDWARE_REFUSE(
            error, "no trace hardware: the trace units have no sink. Try modprobe "
                   "coresight-trbe, or modprobe -a coresight-tmc coresight-funnel "
                   "coresight-replicator");
    int32_t last = g_array_index(hardware->cpus, int32_t, hardware->cpus->len - 1);
    /*
     * perf follows a process to every CPU, so a kernel with fixed IDs would mix up two CPUs' trace.
     */
    if (pid && hardware->shortage && has_fixed_ids() &&
        host_last_cpu_of((int)g_ascii_strtoll(pid, NULL, 10)) > last)
        return TRACE_HARDWARE_REFUSE(error,
                                     "%s: keep the process on the others, with taskset -c 0-%d",
                                     hardware->shortage, last);
    return true;
}

static void describe(const struct trace_hardware *hardware, GString *text)
{
    static const char *const kinds[] = {
        [SINK_TRBE] = "each with its own sink:",
        [SINK_ETR] = "with shared sinks in memory:",
        [SINK_ON_CHIP] = "with shared sinks that hold very little:",
        [SINK_NONE] = "with no sink:",
    };
    const struct sink_list *sinks = hardware->driver_state;
    g_string_append(text, kinds[sinks->best_kind]);
    for (guint i = 0; i < MIN(sinks->names->len, MAX_NAMED_SINKS); i++)
        g_string_append_printf(text, " %s", (const char *)sinks->names->pdata[i]);
    if (sinks->names->len > MAX_NAMED_SINKS)
        g_string_append_printf(text, " and %u more", sinks->names->len - MAX_NAMED_SINKS);
}

/*
 * perf asks for timestamps and context IDs by itself, and a newer one fails if a unit lacks them.
 * We name no sink: the kernel picks the best for each CPU, and one ETR may not reach all CPUs.
 */
static void add_event_terms(const struct trace_hardware *hardware, GString *event)
{
    if (!hardware->has_timestamps)
        g_string_append(event, "timestamp=0,");
    if (!hardware->has_context_ids)
        g_string_append(event, "contextid=0,");
}

const struct trace_driver trace_driver_coresight = {
    .event_name = "cs_etm",
    .probe = probe,
    .free_state = free_state,
    .check = check,
    .describe = describe,
    .add_event_terms = add_event_terms,
};
