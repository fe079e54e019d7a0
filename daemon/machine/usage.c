#include "daemon/machine/usage.h"

void usage_clear(struct usage *usage)
{
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        usage_count(usage, resource, -(int64_t)usage->taken[resource]);
}

void usage_count(struct usage *usage, enum resource resource, int64_t change)
{
    usage->taken[resource] += (uint64_t)change;
    if (change > 0)
        budget_charge(usage->budget, resource, (uint64_t)change);
    else if (change < 0)
        budget_give(usage->budget, resource, (uint64_t)-change);
}

bool usage_has_room(struct usage *usage, enum resource resource, uint64_t amount, GError **error)
{
    if (!budget_take(usage->budget, resource, amount, error))
        return false;
    budget_give(usage->budget, resource, amount);
    return true;
}

void usage_count_space(struct usage *usage, const struct space *space, size_t before)
{
    usage_count(usage, RESOURCE_MAPPINGS, (int64_t)space_size(space) - (int64_t)before);
}

void usage_map(struct usage *usage, struct space *space, const struct mapping *mapping)
{
    size_t before = space_size(space);
    space_map(space, mapping);
    usage_count_space(usage, space, before);
}

void usage_forget_in_space(struct usage *usage, struct space *space, int64_t position)
{
    size_t before = space_size(space);
    space_forget(space, position);
    usage_count_space(usage, space, before);
}

void usage_add_span(struct usage *usage, GArray **spans, struct time_span span)
{
    usage_count(usage, RESOURCE_MAPPINGS, spans_add(spans, span));
}

void usage_forget_spans(struct usage *usage, GArray *spans, int64_t position)
{
    usage_count(usage, RESOURCE_MAPPINGS, -(int64_t)spans_forget(spans, position));
}

GArray *usage_share_array(struct usage *usage, GArray *array)
{
    usage_count(usage, RESOURCE_MAPPINGS, array ? array->len : 0);
    return array ? g_array_ref(array) : NULL;
}
