#include "client/input/perf/units.h"

#include <inttypes.h>

enum {
    AUXTRACE_CORESIGHT = 3,
    NEWEST_VERSION = 2,
    MAX_CPU = 0xffff,

    TRACE_ID_MASK = 0x7f,
    MAX_TRACE_ID = 0x6f,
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

/* The parameters of one CPU's block. In ETMv4 and ETE blocks, ts_source may follow them. */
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

struct perf_units *perf_units_new(void)
{
    struct perf_units *units = g_new0(struct perf_units, 1);
    units->list = g_ptr_array_new_with_free_func(g_free);
    units->by_cpu = g_hash_table_new(g_int_hash, g_int_equal);
    units->claimed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return units;
}

void perf_units_free(struct perf_units *units)
{
    if (!units)
        return;
    g_hash_table_unref(units->claimed);
    g_hash_table_unref(units->by_cpu);
    g_ptr_array_unref(units->list);
    g_free(units);
}

struct perf_unit *perf_units_find(const struct perf_units *units, int32_t cpu)
{
    return g_hash_table_lookup(units->by_cpu, &cpu);
}

static const char *auxtrace_kind(uint32_t type)
{
    static const char *const kinds[] = {
        [1] = "Intel PT",      [2] = "Intel BTS",     [4] = "Arm SPE",
        [5] = "s390 sampling", [6] = "HiSilicon PTT", [7] = "PowerPC dispatch",
    };
    return type < G_N_ELEMENTS(kinds) && kinds[type] ? kinds[type] : "an unknown kind of";
}

static const struct block_layout *find_layout(uint64_t magic)
{
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        if (layouts[i].magic == magic)
            return &layouts[i];
    }
    return NULL;
}

static bool read_block(struct perf_units *units, uint64_t version, struct cursor *body,
                       GError **error)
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
    if (unit.protocol == AUXTRACE_ETM3 || cursor_u64(&parameters) != TS_SOURCE_VIRTUAL)
        units->counts_kernel_time = false;
    if (unit.protocol == AUXTRACE_ETM3 &&
        (unit.registers[ETMIDR_INDEX].value & ETMIDR_PTM) == ETMIDR_PTM)
        unit.protocol = AUXTRACE_PTM;
    unit.trace_id = (int32_t)(unit.registers[TRACE_ID_INDEX].value & TRACE_ID_MASK);
    struct perf_unit *added = g_new(struct perf_unit, 1);
    *added = (struct perf_unit){.unit = unit, .index = units->list->len};
    g_ptr_array_add(units->list, added);
    g_hash_table_insert(units->by_cpu, &added->unit.cpu, added);
    return true;
}

bool perf_units_read(struct perf_units *units, struct cursor *body, GError **error)
{
    uint32_t type = cursor_u32(body);
    cursor_skip(body, sizeof(uint32_t));
    if (type != AUXTRACE_CORESIGHT)
        return REFUSE(error, "this is %s trace, not CoreSight", auxtrace_kind(type));
    uint64_t version = cursor_u64(body);
    uint32_t cpu_count = cursor_u32(body);
    cursor_skip(body, sizeof(uint32_t) + sizeof(uint64_t)); /* PMU type, snapshot flag */
    if (body->overrun || cpu_count == 0)
        return REFUSE(error, "the CoreSight metadata describes no trace unit");
    if (version > NEWEST_VERSION)
        return REFUSE(error, "the CoreSight metadata has version %" PRIu64 "; 0 to %d are known",
                      version, NEWEST_VERSION);
    units->counts_kernel_time = true;
    for (uint32_t i = 0; i < cpu_count; i++) {
        if (!read_block(units, version, body, error))
            return false;
    }
    return true;
}

static bool claim_stream(struct perf_units *units, const struct auxtrace_unit *unit)
{
    if (unit->trace_id == 0 || unit->trace_id > MAX_TRACE_ID)
        return false;
    return g_hash_table_add(units->claimed,
                            g_strdup_printf("%d %s", unit->trace_id, unit->sink ? unit->sink : ""));
}

bool perf_units_set_hardware_id(struct perf_units *units, int32_t cpu, uint64_t value,
                                GError **error)
{
    struct perf_unit *found = perf_units_find(units, cpu);
    if (!found || found->has_hardware_id || found->is_settled)
        return true;
    unsigned major = (unsigned)(value >> 60);
    unsigned minor = value >> 56 & 0xf;
    if (major != 0)
        return REFUSE(error, "the hardware trace ID of CPU %d has the unknown version %u.%u", cpu,
                      major, minor);
    struct auxtrace_unit *unit = &found->unit;
    unit->trace_id = (int32_t)(value & TRACE_ID_MASK);
    if (minor >= 1) {
        g_autofree char *name = g_strdup_printf("0x%" PRIx32, (uint32_t)(value >> 8));
        unit->sink = g_intern_string(name);
    }
    found->has_hardware_id = units->has_hardware_ids = true;
    return claim_stream(units, unit) ||
           REFUSE(error, "CPU %d has trace ID 0x%x, which is invalid or another CPU's", cpu,
                  unit->trace_id);
}

/*
 * An ID from the metadata is only a guess, which may be invalid or another unit's. Framed trace of
 * such a unit cannot be told apart, so it is left out. Raw trace needs no ID, just a stream.
 */
static void settle_guess(struct perf_units *units, struct auxtrace_unit *unit)
{
    if (claim_stream(units, unit))
        return;
    if (!units->has_raw_trace) {
        unit->trace_id = 0;
        return;
    }
    g_autofree char *name = g_strdup_printf("cpu%d", unit->cpu);
    unit->sink = g_intern_string(name);
    unit->trace_id = CLAMP(unit->trace_id, 1, MAX_TRACE_ID);
}

static bool is_version_3(const struct auxtrace_unit *unit)
{
    return unit->protocol == AUXTRACE_ETM3 || unit->protocol == AUXTRACE_PTM;
}

void perf_units_settle(struct perf_units *units, guint round, GArray *settled)
{
    for (guint i = 0; i < units->list->len; i++) {
        struct perf_unit *unit = units->list->pdata[i];
        bool has_waited = round == G_MAXUINT || (unit->has_traced && unit->first_round < round);
        if (unit->is_settled || (units->has_hardware_ids && !unit->has_hardware_id && !has_waited))
            continue;
        if (!unit->has_hardware_id)
            settle_guess(units, &unit->unit);
        unit->is_settled = true;
        struct auxtrace_unit declared = unit->unit;
        if (units->has_foreign_tids && !is_version_3(&declared))
            declared.registers[CONFIG_INDEX].value &=
                ~(uint64_t)(TRCCONFIGR_CONTEXT_ID | TRCCONFIGR_VMID);
        if (declared.trace_id != 0)
            g_array_append_val(settled, declared);
    }
}

/* Whether every unit's configuration has one of the bits for its protocol. */
static bool all_have(const struct perf_units *units, uint64_t etm3_bits, uint64_t etm4_bits)
{
    for (guint i = 0; i < units->list->len; i++) {
        const struct auxtrace_unit *unit = &((const struct perf_unit *)units->list->pdata[i])->unit;
        if (!(unit->registers[CONFIG_INDEX].value & (is_version_3(unit) ? etm3_bits : etm4_bits)))
            return false;
    }
    return true;
}

bool perf_units_have_timestamps(const struct perf_units *units)
{
    return all_have(units, ETMCR_TIMESTAMPS, TRCCONFIGR_TIMESTAMPS);
}

bool perf_units_show_kernel_at_el2(const struct perf_units *units)
{
    return all_have(units, 0, TRCCONFIGR_VMID);
}
