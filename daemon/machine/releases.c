#include "daemon/machine/releases.h"

static const enum resource resources[] = {RESOURCE_IMAGE_BYTES, RESOURCE_BLOCK_BYTES,
                                          RESOURCE_MAPPINGS, RESOURCE_PROFILE_BYTES};

static uint64_t less(uint64_t amount, uint64_t by)
{
    return amount - MIN(amount, by);
}

/*
 * Only the user's own spending counts, so nobody else can cause this. The newest idle images may
 * keep a sixteenth of the budget whatever else takes the rest, or a program that runs often would
 * be sent each time. Releasing has a cost that does not depend on how much goes, so it waits until
 * another sixteenth can.
 */
static uint64_t excess_under_pressure(const struct idle_dsos *idle, enum resource resource)
{
    uint64_t limit = budget_limit(idle->budget, resource);
    uint64_t used = budget_needed(idle->budget, resource);
    uint64_t cost = idle->costs[resource];
    if (!idle->agent_renews || used < limit / 2 || cost < limit / 8)
        return 0;
    return MIN(used - limit / 8 * 3, cost - limit / 16);
}

/* Decoding cannot wait for room, and sideband has no reply that an agent could act on. */
static uint64_t excess_near_limit(const struct idle_dsos *idle, enum resource resource)
{
    if (resource != RESOURCE_BLOCK_BYTES && resource != RESOURCE_MAPPINGS)
        return 0;
    uint64_t limit = budget_limit(idle->budget, resource);
    uint64_t room = budget_room(idle->budget, resource);
    return room < limit / 8 && idle->costs[resource] > room ? limit / 4 - room : 0;
}

static uint64_t excess_of(const struct idle_dsos *idle, enum resource resource)
{
    uint64_t under_pressure = excess_under_pressure(idle, resource);
    uint64_t near_limit = excess_near_limit(idle, resource);
    return MAX(under_pressure, near_limit);
}

bool releases_are_due(const struct idle_dsos *idle)
{
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        if (excess_of(idle, resources[i]) > 0)
            return true;
    }
    return false;
}

struct ranked_dso {
    const struct idle_dso *idle;
    double rank;
};

static int compare_highest_first(const void *left, const void *right)
{
    double a = ((const struct ranked_dso *)left)->rank;
    double b = ((const struct ranked_dso *)right)->rank;
    return (a < b) - (a > b);
}

/* How much of what is wanted the dso would give, as shares of each excess. */
static double worth_of(const struct idle_dso *idle, const uint64_t *excess)
{
    double worth = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        if (excess[i] > 0)
            worth += (double)idle->costs[resources[i]] / (double)excess[i];
    }
    return worth;
}

/* A dso's rank is its worth times its age, which is the number that have become idle since. */
static GArray *rank(const struct idle_dsos *idle, GHashTable *needed, const uint64_t *excess)
{
    GArray *ranked = g_array_new(false, false, sizeof(struct ranked_dso));
    guint age = idle->queue.length;
    for (const GList *link = idle->queue.head; link; link = link->next, age--) {
        struct ranked_dso one = {link->data, worth_of(link->data, excess) * age};
        if (releases_allow(one.idle->dso) && !g_hash_table_contains(needed, one.idle->dso))
            g_array_append_val(ranked, one);
    }
    g_array_sort(ranked, compare_highest_first);
    return ranked;
}

GPtrArray *releases_choose(const struct idle_dsos *idle, GHashTable *needed, bool for_image)
{
    uint64_t excess[G_N_ELEMENTS(resources)];
    for (size_t i = 0; i < G_N_ELEMENTS(resources); i++) {
        excess[i] = excess_of(idle, resources[i]);
        if (for_image && resources[i] == RESOURCE_IMAGE_BYTES)
            excess[i] = budget_limit(idle->budget, RESOURCE_IMAGE_BYTES) / 8;
    }
    g_autoptr(GArray) ranked = rank(idle, needed, excess);
    GPtrArray *chosen = g_ptr_array_new();
    for (guint next = 0; next < ranked->len; next++) {
        const struct idle_dso *one = g_array_index(ranked, struct ranked_dso, next).idle;
        if (worth_of(one, excess) == 0)
            continue;
        g_ptr_array_add(chosen, one->dso);
        for (size_t i = 0; i < G_N_ELEMENTS(resources); i++)
            excess[i] = less(excess[i], one->costs[resources[i]]);
    }
    return chosen;
}
