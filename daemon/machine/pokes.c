#include "daemon/machine/pokes.h"

#include "daemon/image/registry.h"

enum {
    PATCH_BYTES = 4096, /* for an image, beside its code */
    BYTES_PER_BYTE = 8, /* two copies, and the marks */
};

void pokes_init(struct pokes *pokes, struct usage *usage)
{
    pokes->usage = usage;
    pokes->patches = g_hash_table_new_full(
        g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, (GDestroyNotify)image_free);
}

void pokes_clear(struct pokes *pokes)
{
    g_hash_table_unref(pokes->patches);
}

/*
 * Flow points at a patch's blocks, so a patch is kept as long as the machine. It is reused when the
 * same bytes come back.
 */
static struct image *patch_for(struct pokes *pokes, struct dso *dso, uint64_t offset,
                               const uint8_t *bytes, size_t size)
{
    GByteArray *array = g_byte_array_new();
    g_byte_array_append(array, (const void *)&dso, sizeof dso);
    g_byte_array_append(array, (const void *)&offset, sizeof offset);
    g_autoptr(GBytes) key =
        g_byte_array_free_to_bytes(g_byte_array_append(array, bytes, (guint)size));
    struct image *patch = g_hash_table_lookup(pokes->patches, key);
    uint64_t cost = PATCH_BYTES + BYTES_PER_BYTE * size;
    if (patch || !dso->image)
        return patch;
    if (!registry_take_bytes(pokes->usage->budget, cost, NULL)) {
        pokes->usage->shortages[RESOURCE_IMAGE_BYTES]++;
        return NULL;
    }
    pokes->usage->taken[RESOURCE_IMAGE_BYTES] += cost;
    patch = image_new_patch(dso->image, offset, bytes, size);
    g_hash_table_insert(pokes->patches, g_steal_pointer(&key), patch);
    dso_mark_poked(dso, offset, size);
    return patch;
}

void pokes_apply(struct pokes *pokes, struct kernel_spaces *spaces, const struct sideband *record)
{
    struct moment moment = {record->position, record->position, record->position};
    int domain = kernel_spaces_choose_domain(spaces, record->domain);
    struct mapped_range range = kernel_spaces_resolve(spaces, NULL, NO_ID, domain, record->address,
                                                      &moment, &(int64_t){POSITION_NEVER});
    if (!range.dso)
        return;

    struct image *patch = record->data_size == 0
                              ? NULL
                              : patch_for(pokes, range.dso, record->address - range.bias,
                                          record->data, record->data_size);
    kernel_spaces_map(
        spaces, NO_ID, domain,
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
