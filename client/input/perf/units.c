#include "client/input/perf/units.h"

struct perf_units *perf_units_new(void)
{
    struct perf_units *units = g_new0(struct perf_units, 1);
    units->list = g_ptr_array_new_with_free_func(g_free);
    units->by_cpu = g_hash_table_new(g_int_hash, g_int_equal);
    return units;
}

void perf_units_free(struct perf_units *units)
{
    if (!units)
        return;
    if (units->format)
        units->format->free_state(units->format_state);
    g_hash_table_unref(units->by_cpu);
    g_ptr_array_unref(units->list);
    g_free(units);
}

bool perf_units_read(struct perf_units *units, struct cursor *body, GError **error)
{
    units->format = perf_trace_format_find(cursor_u32(body), error);
    cursor_skip(body, sizeof(uint32_t)); /* reserved */
    return units->format && units->format->read_info(units, body, error);
}

void perf_units_add(struct perf_units *units, int32_t cpu)
{
    struct perf_unit *unit = g_new(struct perf_unit, 1);
    *unit = (struct perf_unit){.cpu = cpu, .index = units->list->len};
    g_ptr_array_add(units->list, unit);
    g_hash_table_insert(units->by_cpu, &unit->cpu, unit);
}

struct perf_unit *perf_units_find(const struct perf_units *units, int32_t cpu)
{
    return g_hash_table_lookup(units->by_cpu, &cpu);
}
