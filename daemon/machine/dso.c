#include "daemon/machine/dso.h"

#include "daemon/base/lock.h"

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
