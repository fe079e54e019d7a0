#include "daemon/replay/samples/verdicts.h"

#include "daemon/replay/graph/label_filter.h"
#include "daemon/replay/stack/places.h"

static void narrow_times(struct verdicts *verdicts, const struct filter *filter)
{
    if (!filter || !filter->limits_time)
        return;
    verdicts->limits_time = true;
    verdicts->time_from = MAX(verdicts->time_from, filter->time_from);
    verdicts->time_to = MIN(verdicts->time_to, filter->time_to);
}

struct verdicts verdicts_new(const struct filter *filter, const struct filter *scope)
{
    struct verdicts verdicts = {
        .time_from = INT64_MIN,
        .time_to = INT64_MAX,
        .takes_code = filter_takes_function(filter, NULL, NULL, NULL),
    };
    narrow_times(&verdicts, filter);
    narrow_times(&verdicts, scope);
    return verdicts;
}

void verdicts_forget_contexts(struct verdicts *verdicts)
{
    g_clear_pointer(&verdicts->is_inside, g_byte_array_unref);
}

void verdicts_update_origin(struct verdicts *verdicts, const struct filter *filter,
                            const struct record_origin *origin)
{
    verdicts->takes_origin = filter_takes_thread(filter, origin->thread, origin->comm) &&
                             filter_takes_cpu(filter, origin->cpu);
}

static bool is_in_last_code(const struct verdicts *verdicts, const struct filter *filter,
                            const struct place *place)
{
    const struct function *function = verdicts->function;
    return place->dso == verdicts->dso && place->symbol == verdicts->symbol &&
           (place->symbol || !filter->symbols ||
            (function && place->offset - function->offset < function->size));
}

void verdicts_update_code(struct verdicts *verdicts, const struct filter *filter,
                          const struct place *place)
{
    if (is_in_last_code(verdicts, filter, place))
        return;
    verdicts->dso = place->dso;
    verdicts->symbol = place->symbol;
    verdicts->function = filter->symbols && !place->symbol ? place_function(place) : NULL;
    verdicts->takes_code =
        filter_takes_function(filter, place->dso, place->symbol, verdicts->function);
}

/* A parent comes before its children, so each node's answer follows from an earlier one. */
bool verdicts_is_inside(struct verdicts *verdicts, const struct filter *inside,
                        const struct tree *tree, uint32_t node)
{
    if (!verdicts->is_inside)
        verdicts->is_inside = g_byte_array_new();
    GByteArray *known = verdicts->is_inside;
    for (uint32_t next = known->len; next <= node; next++) {
        uint8_t is_inside = next > ROOT_NODE && (known->data[tree->nodes[next].parent] ||
                                                 label_is_taken(tree_label_of(tree, next), inside));
        g_byte_array_append(known, &is_inside, 1);
    }
    return known->data[node];
}
