#include "daemon/replay/sink/filter.h"

#include "daemon/replay/sink/symbol_filter.h"

void filter_clear(struct filter *filter)
{
    GHashTable **sets[] = {&filter->pids,  &filter->tids, &filter->cpus,
                           &filter->comms, &filter->dsos, &filter->symbols};
    for (size_t i = 0; i < G_N_ELEMENTS(sets); i++)
        g_clear_pointer(sets[i], g_hash_table_unref);
    symbol_filter_free(atomic_exchange(&filter->compiled, NULL));
    if (filter->inside)
        filter_clear(filter->inside);
    g_clear_pointer(&filter->inside, g_free);
}

static bool takes_number(GHashTable *set, int32_t number)
{
    return !set || g_hash_table_contains(set, GINT_TO_POINTER(number));
}

static bool takes_text(GHashTable *set, const char *text)
{
    return !set || (text && g_hash_table_contains(set, text));
}

bool filter_takes_ids(const struct filter *filter, const struct thread *thread)
{
    return takes_number(filter->pids, thread->pid) && takes_number(filter->tids, thread->tid);
}

bool filter_takes_thread(const struct filter *filter, const struct thread *thread,
                         const struct name *comm)
{
    return filter_takes_ids(filter, thread) && takes_text(filter->comms, comm ? comm->text : NULL);
}

bool filter_takes_cpu(const struct filter *filter, int32_t cpu)
{
    return takes_number(filter->cpus, cpu);
}

/* Several workers may get here at once. The first to finish wins. */
static struct symbol_filter *compile(struct filter *filter)
{
    struct symbol_filter *known = filter->compiled;
    if (known)
        return known;
    struct symbol_filter *made = symbol_filter_new(filter->symbols);
    if (!atomic_compare_exchange_strong(&filter->compiled, &known, made))
        symbol_filter_free(made);
    return known ?: made;
}

bool filter_takes_function(const struct filter *filter, const struct dso *dso,
                           const struct symbol *symbol, const struct function *function)
{
    if (!takes_text(filter->dsos, dso ? dso->path.text : NULL) &&
        !takes_text(filter->dsos, dso ? dso->base_name : NULL))
        return false;
    if (!filter->symbols)
        return true;
    struct symbol_filter *symbols = compile((struct filter *)filter);
    if (symbol)
        return symbol_filter_takes_named(symbols, dso->image, symbol);
    return dso && function && symbol_filter_takes_unnamed(symbols, dso->image, function);
}

bool filter_takes_place(const struct filter *filter, const struct place *place)
{
    const struct image *image = place_image(place);
    return filter_takes_function(filter, place->dso, place->symbol,
                                 image ? image_function_at(image, place->offset) : NULL);
}
