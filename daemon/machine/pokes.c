/*
 * A poke maps a small image of its own over the kernel's, with the same dso and offsets. So the
 * kernel's image and its blocks stay shared, and older trace still finds the older code.
 * A poke with no bytes maps no image: the code there is not known.
 */
#include "daemon/base/lock.h"
#include "daemon/image/registry.h"
#include "daemon/machine/internal.h"

enum {
    PATCH_BYTES = 4096, /* for an image, beside its code */
    BYTES_PER_BYTE = 8, /* two copies, and the marks */
    GRANULE = 4,
};

static pthread_mutex_t marks_lock = PTHREAD_MUTEX_INITIALIZER;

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

static void mark(struct dso *dso, uint64_t offset, size_t size)
{
    WITH_MUTEX(&marks_lock);
    if (!dso->poked)
        dso->poked = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < size; i++)
        g_hash_table_add(dso->poked, GSIZE_TO_POINTER((offset + i) / GRANULE));
}

/* Blocks must last, so patches do; but a static key that goes to and fro needs only two. */
static struct image *patch_for(struct machine *machine, struct dso *dso, uint64_t offset,
                               const uint8_t *bytes, size_t size)
{
    GByteArray *array = g_byte_array_new();
    g_byte_array_append(array, (const void *)&dso, sizeof dso);
    g_byte_array_append(array, (const void *)&offset, sizeof offset);
    g_autoptr(GBytes) key =
        g_byte_array_free_to_bytes(g_byte_array_append(array, bytes, (guint)size));
    struct image *patch = g_hash_table_lookup(machine->patches, key);
    uint64_t cost = PATCH_BYTES + BYTES_PER_BYTE * size;
    if (patch || !dso->image)
        return patch;
    if (!registry_take_bytes(machine->budget, cost, NULL)) {
        machine->shortages[RESOURCE_IMAGE_BYTES]++;
        return NULL;
    }
    machine->taken[RESOURCE_IMAGE_BYTES] += cost;
    patch = image_new_patch(dso->image, offset, bytes, size);
    g_hash_table_insert(machine->patches, g_steal_pointer(&key), patch);
    mark(dso, offset, size);
    return patch;
}

void machine_apply_poke(struct machine *machine, const struct sideband *record)
{
    struct moment moment = {record->position, record->position, record->position};
    int domain = record->domain;
    struct mapped_range range = machine_resolve_in(machine, NULL, NO_ID, domain, record->address,
                                                   &moment, &(int64_t){POSITION_NEVER});
    if (!range.dso)
        return;
    for (int i = 0; record->domain == NO_DOMAIN && i < MACHINE_DOMAINS; i++)
        domain = machine->domains[i].mappings ? i : domain;
    struct image *patch = record->data_size == 0
                              ? NULL
                              : patch_for(machine, range.dso, record->address - range.bias,
                                          record->data, record->data_size);
    machine_map(
        machine, domain == NO_DOMAIN ? &machine->global : &machine->domains[domain],
        &(struct mapping){
            .start = record->address,
            .end = record->address + (record->data_size ? record->data_size : record->length),
            .from = record->position,
            .dso = range.dso,
            .base = range.bias,
            .is_poke = true,
            .patch = patch,
        });
}
