/*
 * CoreSight as perf records it.
 *
 * The daemon knows a stream of trace by its sink and its trace ID, so each unit needs a pair that
 * no other has. Newer kernels give it in a hardware ID record, when the unit first traces. With
 * older ones there is only the ID that perf guessed in its metadata.
 */
#include "client/input/perf/trace_format.h"

#include <inttypes.h>
#include <linux/perf_event.h>

#include "client/input/perf/coresight/metadata.h"
#include "client/input/perf/coresight/sinks.h"

enum {
    AUXTRACE_TYPE_CORESIGHT = 3,
    MAX_TRACE_ID = 0x6f,
};

struct trace_id_state {
    bool is_from_hardware;
    bool is_final; /* the unit has been declared or, with an ID of 0, left out */
};

struct coresight_units {
    /* These two are in the order of the units. */
    GArray *descriptions; /* struct auxtrace_unit */
    struct trace_id_state *ids;
    GHashTable *claimed; /* "ID SINK" for each stream */
    bool has_hardware_ids;
    guint named_count;  /* how many units have a named sink */
    guint joined_count; /* named_count when groups were last joined by name */
};

static bool read_info(struct perf_units *units, struct cursor *body, GError **error)
{
    struct coresight_units *state = g_new0(struct coresight_units, 1);
    units->format_state = state;
    state->descriptions = g_array_new(false, false, sizeof(struct auxtrace_unit));
    state->claimed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool is_read = coresight_metadata_read(body, units, state->descriptions, error);
    state->ids = g_new0(struct trace_id_state, units->list->len);
    return is_read;
}

static void free_state(void *format_state)
{
    struct coresight_units *state = format_state;
    g_hash_table_unref(state->claimed);
    g_free(state->ids);
    g_array_unref(state->descriptions);
    g_free(state);
}

static struct auxtrace_unit *description_of(const struct coresight_units *state,
                                            const struct perf_unit *unit)
{
    return &g_array_index(state->descriptions, struct auxtrace_unit, unit->index);
}

/* Takes ownership of the name. */
static void name_sink(struct coresight_units *state, struct auxtrace_unit *description, char *name)
{
    description->sink = g_intern_string(name);
    state->named_count++;
    g_free(name);
}

/* Returns false if the unit's ID is invalid, or if another unit has it in the same sink. */
static bool claim_stream(struct coresight_units *state, const struct auxtrace_unit *description)
{
    if (description->trace_id == 0 || description->trace_id > MAX_TRACE_ID)
        return false;
    return g_hash_table_add(
        state->claimed, g_strdup_printf("%d %s", description->trace_id, description->sink ?: ""));
}

static bool read_hardware_id(struct perf_units *units, const struct perf_unit *unit, uint64_t value,
                             GError **error)
{
    struct coresight_units *state = units->format_state;
    struct trace_id_state *id = &state->ids[unit->index];
    if (id->is_from_hardware || id->is_final)
        return true;
    unsigned major = (unsigned)(value >> 60);
    unsigned minor = value >> 56 & 0xf;
    if (major != 0) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                    "the hardware trace ID of CPU %d has the unknown version %u.%u", unit->cpu,
                    major, minor);
        return false;
    }
    struct auxtrace_unit *description = description_of(state, unit);
    description->trace_id = (int32_t)(value & CORESIGHT_TRACE_ID_MASK);
    if (minor >= 1)
        name_sink(state, description, g_strdup_printf("0x%" PRIx32, (uint32_t)(value >> 8)));
    id->is_from_hardware = state->has_hardware_ids = true;
    if (claim_stream(state, description))
        return true;
    g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_INVAL,
                "CPU %d has trace ID 0x%x, which is invalid or another CPU's", unit->cpu,
                description->trace_id);
    return false;
}

static bool is_raw(uint64_t aux_flags)
{
    return aux_flags & PERF_AUX_FLAG_CORESIGHT_FORMAT_RAW;
}

/*
 * perf's guess may be invalid, or another unit's ID. In formatter frames the trace of such a unit
 * cannot be picked out, so the unit is left out. Raw trace has no IDs in it, so there a made-up
 * sink is enough to give the unit a stream of its own.
 */
static void use_guessed_id(const struct perf_units *units, struct auxtrace_unit *description)
{
    struct coresight_units *state = units->format_state;
    if (claim_stream(state, description))
        return;
    if (!units->has_raw_trace) {
        description->trace_id = 0;
        return;
    }
    name_sink(state, description, g_strdup_printf("cpu%d", description->cpu));
    description->trace_id = CLAMP(description->trace_id, 1, MAX_TRACE_ID);
}

static void declare_units(struct perf_units *units, guint round, GArray *declared)
{
    struct coresight_units *state = units->format_state;
    for (guint i = 0; i < units->list->len; i++) {
        const struct perf_unit *unit = units->list->pdata[i];
        struct trace_id_state *id = &state->ids[i];
        bool has_waited = round == G_MAXUINT || (unit->has_traced && unit->first_round < round);
        if (id->is_final || (state->has_hardware_ids && !id->is_from_hardware && !has_waited))
            continue;
        if (!id->is_from_hardware)
            use_guessed_id(units, description_of(state, unit));
        id->is_final = true;
        struct auxtrace_unit description = *description_of(state, unit);
        if (units->has_foreign_tids)
            coresight_metadata_hide_thread_ids(&description);
        if (description.trace_id != 0)
            g_array_append_val(declared, description);
    }
}

static char *find_fault(const struct perf_units *units, const struct perf_unit *unit)
{
    if (description_of(units->format_state, unit)->trace_id != 0)
        return NULL;
    return g_strdup_printf("the trace ID of CPU %d is not known", unit->cpu);
}

static void find_shared_buffers(struct perf_units *units, const struct perf_aux_ranges *ranges,
                                struct perf_buffer_groups *groups)
{
    struct coresight_units *state = units->format_state;
    if (state->named_count == 0)
        coresight_sinks_join_by_content(state->descriptions, ranges, groups);
    else if (state->named_count > state->joined_count)
        coresight_sinks_join_by_name(state->descriptions, groups);
    state->joined_count = state->named_count;
}

const struct perf_trace_format perf_trace_format_coresight = {
    .auxtrace_type = AUXTRACE_TYPE_CORESIGHT,
    .arch = &traced_arch_arm,
    .name = "CoreSight",
    .event_name = "cs_etm",
    .why_no_unit_is_usable = "no trace unit has a valid trace ID",
    .why_trace_is_late = "A shared sink (ETR, ETF) is drained only when tracing stops on all its "
                         "CPUs, and a TRBE when it is half full: use auxtrace record, which drains "
                         "them on a timer",
    .read_info = read_info,
    .free_state = free_state,
    .read_hardware_id = read_hardware_id,
    .is_raw = is_raw,
    .declare_units = declare_units,
    .find_fault = find_fault,
    .find_shared_buffers = find_shared_buffers,
};
