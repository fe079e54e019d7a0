#include "daemon/replay/samples/filter.h"

void filter_clear(struct filter *filter)
{
    GHashTable **sets[] = {&filter->pids,  &filter->tids, &filter->cpus,
                           &filter->comms, &filter->dsos, &filter->symbols};
    for (size_t i = 0; i < G_N_ELEMENTS(sets); i++)
        g_clear_pointer(sets[i], g_hash_table_unref);
}

static bool takes_number(GHashTable *set, int32_t number)
{
    return !set || g_hash_table_contains(set, GINT_TO_POINTER(number));
}

static bool takes_text(GHashTable *set, const char *text)
{
    return !set || (text && g_hash_table_contains(set, text));
}

bool filter_takes_thread(const struct filter *filter, const struct thread *thread,
                         const struct name *comm)
{
    return takes_number(filter->pids, thread->pid) && takes_number(filter->tids, thread->tid) &&
           takes_text(filter->comms, comm ? comm->text : NULL);
}

bool filter_takes_cpu(const struct filter *filter, int32_t cpu)
{
    return takes_number(filter->cpus, cpu);
}

bool filter_takes_code(const struct filter *filter, const struct dso *dso,
                       const struct symbol *symbol)
{
    return (takes_text(filter->dsos, dso ? dso->path.text : NULL) ||
            takes_text(filter->dsos, dso ? dso->base_name : NULL)) &&
           (!filter->symbols || (symbol && naming_set_has(filter->symbols, symbol)));
}
