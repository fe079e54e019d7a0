#include "client/input/perf/coresight/metadata.h"

#include <inttypes.h>

enum {
    NEWEST_VERSION = 2,
    MAX_CPU = 0xffff,

    TS_SOURCE_VIRTUAL = 1,
    ETMIDR_PTM = 0x300,
    ETMCR_TIMESTAMPS = 1 << 28,
    TRCCONFIGR_CONTEXT_ID = 1 << 6,
    TRCCONFIGR_TIMESTAMPS = 1 << 11,
    TRCCONFIGR_VMID = 1 << 7 | 1 << 15,

    /* Where these are among a block's parameters. */
    CONFIG_INDEX = 0,
    TRACE_ID_INDEX = 1,
    ETMIDR_INDEX = 3,
};

/* The metadata has a block for each CPU. In ETMv4's and ETE's, ts_source may follow these. */
static const struct block_layout {
    uint64_t magic;
    enum auxtrace_protocol protocol;
    size_t count;
    const char *names[AUXTRACE_MAX_REGISTERS];
} layouts[] = {
    {0x3030303030303030, AUXTRACE_ETM3, 4, {"ETMCR", "ETMTRACEIDR", "ETMCCER", "ETMIDR"}},
    {0x4040404040404040,
     AUXTRACE_ETM4,
     7,
     {"TRCCONFIGR", "TRCTRACEIDR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8", "TRCAUTHSTATUS"}},
    {0x5050505050505050,
     AUXTRACE_ETE,
     8,
     {"TRCCONFIGR", "TRCTRACEIDR", "TRCIDR0", "TRCIDR1", "TRCIDR2", "TRCIDR8", "TRCAUTHSTATUS",
      "TRCDEVARCH"}},
};

#define REFUSE(error, ...)                                                                         \
    (g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL, __VA_ARGS__), false)

static bool is_version_3(const struct auxtrace_unit *unit)
{
    return unit->protocol == AUXTRACE_ETM3 || unit->protocol == AUXTRACE_PTM;
}

static const struct block_layout *find_layout(uint64_t magic)
{
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        if (layouts[i].magic == magic)
            return &layouts[i];
    }
    return NULL;
}

static bool read_block(struct perf_units *units, GArray *descriptions, uint64_t version,
                       struct cursor *body, GError **error)
{
    uint64_t magic = cursor_u64(body);
    uint64_t cpu = cursor_u64(body);
    const struct block_layout *layout = find_layout(magic);
    if (!layout && !body->overrun)
        return REFUSE(error, "the CoreSight metadata has a trace unit of unknown kind 0x%" PRIx64,
                      magic);
    uint64_t count = version == 0 && layout ? layout->count : cursor_u64(body);
    struct cursor parameters = cursor_take(body, MIN(count, UINT32_MAX) * sizeof(uint64_t));
    if (!layout || body->overrun || cpu > MAX_CPU || perf_units_find(units, (int32_t)cpu))
        return REFUSE(error, "the CoreSight metadata is damaged at trace unit %u",
                      units->list->len);

    /* Parameters that an older writer left out read as zero. */
    struct auxtrace_unit unit = {
        .protocol = layout->protocol, .cpu = (int32_t)cpu, .register_count = layout->count};
    for (size_t i = 0; i < layout->count; i++)
        unit.registers[i] =
            (struct auxtrace_register){layout->names[i], (uint32_t)cursor_u64(&parameters)};
    if (unit.protocol == AUXTRACE_ETM3 &&
        (unit.registers[ETMIDR_INDEX].value & ETMIDR_PTM) == ETMIDR_PTM)
        unit.protocol = AUXTRACE_PTM;
    unit.trace_id = (int32_t)(unit.registers[TRACE_ID_INDEX].value & CORESIGHT_TRACE_ID_MASK);
    g_array_append_val(descriptions, unit);
    perf_units_add(units, unit.cpu);

    uint64_t config = unit.registers[CONFIG_INDEX].value;
    bool is_old = is_version_3(&unit);
    units->have_timestamps &= (config & (is_old ? ETMCR_TIMESTAMPS : TRCCONFIGR_TIMESTAMPS)) != 0;
    units->count_kernel_time &= !is_old && cursor_u64(&parameters) == TS_SOURCE_VIRTUAL;
    /* A kernel that runs at EL2 has its thread IDs traced as the VMID. */
    units->kernel_is_hypervisor &= !is_old && (config & TRCCONFIGR_VMID);
    return true;
}

bool coresight_metadata_read(struct cursor *body, struct perf_units *units, GArray *descriptions,
                             GError **error)
{
    uint64_t version = cursor_u64(body);
    uint32_t cpu_count = cursor_u32(body);
    cursor_skip(body, sizeof(uint32_t) + sizeof(uint64_t)); /* PMU type, snapshot flag */
    if (body->overrun || cpu_count == 0)
        return REFUSE(error, "the CoreSight metadata describes no trace unit");
    if (version > NEWEST_VERSION)
        return REFUSE(error, "the CoreSight metadata has version %" PRIu64 "; 0 to %d are known",
                      version, NEWEST_VERSION);
    units->have_timestamps = units->count_kernel_time = units->kernel_is_hypervisor = true;
    for (uint32_t i = 0; i < cpu_count; i++) {
        if (!read_block(units, descriptions, version, body, error))
            return false;
    }
    return true;
}

void coresight_metadata_hide_thread_ids(struct auxtrace_unit *description)
{
    if (!is_version_3(description))
        description->registers[CONFIG_INDEX].value &=
            ~(uint64_t)(TRCCONFIGR_CONTEXT_ID | TRCCONFIGR_VMID);
}
