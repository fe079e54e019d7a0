#include "daemon/machine/dso.h"

#include "daemon/base/lock.h"
#include "daemon/image/registry.h"

enum {
    GRANULE = 4 /* bytes that share a mark */
};

static struct mutex marks_lock = MUTEX_OF(LOCK_POKE_MARKS);

bool dso_is_poked(const struct dso *dso, uint64_t offset)
{
    const struct image *image = dso->image;
    if (image && image->sites.is_unpatched && patch_sites_find(&image->sites, offset, 1))
        return true;
    if (!dso->poked)
        return false;
    WITH_MUTEX(&marks_lock);
    return g_hash_table_contains(dso->poked, GSIZE_TO_POINTER(offset / GRANULE));
}

void dso_mark_poked(struct dso *dso, uint64_t offset, size_t size)
{
    WITH_MUTEX(&marks_lock);
    if (!dso->poked)
        dso->poked = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < size; i++)
        g_hash_table_add(dso->poked, GSIZE_TO_POINTER((offset + i) / GRANULE));
}

static void leave_idle(struct dso *dso)
{
    g_autofree struct idle_dso *idle = g_steal_pointer(&dso->idle);
    g_queue_unlink(&dso->idle_dsos->queue, &idle->link);
    for (enum resource resource = RESOURCE_FIRST_HELD; resource < RESOURCE_COUNT; resource++)
        dso->idle_dsos->costs[resource] -= idle->costs[resource];
}

static void become_idle(struct dso *dso)
{
    struct idle_dsos *all = dso->idle_dsos;
    struct image_cost cost = registry_cost(dso->image, all->budget);
    struct idle_dso *idle = dso->idle = g_new(struct idle_dso, 1);
    *idle = (struct idle_dso){dso, .link.data = idle};
    idle->costs[RESOURCE_IMAGE_BYTES] = cost.image_bytes / cost.references + dso->patch_bytes + 1;
    idle->costs[RESOURCE_BLOCK_BYTES] = (cost.block_bytes + cost.references - 1) / cost.references;
    idle->costs[RESOURCE_MAPPINGS] = dso->interned.cost;
    /* Each dso has links of its own, which take about half as much as the blocks that they join. */
    idle->costs[RESOURCE_PROFILE_BYTES] = dso_was_reached(dso) ? cost.block_bytes / 2 : 0;
    g_queue_push_tail_link(&all->queue, &idle->link);
    for (enum resource resource = RESOURCE_FIRST_HELD; resource < RESOURCE_COUNT; resource++)
        all->costs[resource] += idle->costs[resource];
    all->arrivals++;
}

void dso_update_idleness(struct dso *dso)
{
    if (dso->idle)
        leave_idle(dso);
    if (dso->interned.uses == 0 && dso_holds_image(dso))
        become_idle(dso);
}

void dso_add_use(struct dso *dso)
{
    dso->interned.uses++;
    if (dso->idle)
        leave_idle(dso);
    /* Some agents give no watermarks. Only one that renews may be counting on the whole round. */
    if (dso->offered_round != 0 && !dso->idle_dsos->agent_renews)
        dso->offered_round = 0;
}

void dso_drop_use(struct dso *dso)
{
    if (--dso->interned.uses == 0)
        dso_update_idleness(dso);
}
