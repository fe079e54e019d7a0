#include "daemon/machine/pokes.h"

#include "daemon/image/registry.h"

enum {
    PATCH_BYTES = 4096, /* for an image, beside its code */
    BYTES_PER_BYTE = 8, /* two copies, and the marks */
};

void pokes_init(struct pokes *pokes, struct usage *usage)
{
    pokes->usage = usage;
    pokes->by_dso = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
}

void pokes_clear(struct pokes *pokes)
{
    g_hash_table_unref(pokes->by_dso);
}

void pokes_forget(struct pokes *pokes, struct dso *dso)
{
    usage_count(pokes->usage, RESOURCE_IMAGE_BYTES, -(int64_t)dso->patch_bytes);
    dso->patch_bytes = 0;
    g_hash_table_remove(pokes->by_dso, dso);
}

static GHashTable *patches_of(struct pokes *pokes, struct dso *dso)
{
    GHashTable *patches = g_hash_table_lookup(pokes->by_dso, dso);
    if (patches)
        return patches;
    patches = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
                                    (GDestroyNotify)image_free);
    g_hash_table_insert(pokes->by_dso, dso, patches);
    return patches;
}

/*
 * Flow points at a patch's blocks, so a patch is kept as long as its dso's image. It is reused when
 * the same bytes come back.
 */
struct image *pokes_patch_for(struct pokes *pokes, struct dso *dso, uint64_t offset,
                              const uint8_t *bytes, size_t size)
{
    if (!dso_holds_image(dso))
        return NULL;
    GByteArray *array = g_byte_array_new();
    g_byte_array_append(array, (const void *)&offset, sizeof offset);
    g_autoptr(GBytes) key =
        g_byte_array_free_to_bytes(g_byte_array_append(array, bytes, (guint)size));
    struct image *patch = g_hash_table_lookup(patches_of(pokes, dso), key);
    if (patch)
        return patch;
    uint64_t cost = PATCH_BYTES + BYTES_PER_BYTE * size;
    if (!registry_take_bytes(pokes->usage->budget, cost, NULL)) {
        pokes->usage->shortages[RESOURCE_IMAGE_BYTES]++;
        return NULL;
    }
    pokes->usage->taken[RESOURCE_IMAGE_BYTES] += cost;
    dso->patch_bytes += cost;
    patch = image_new_patch(dso->image, offset, bytes, size);
    g_hash_table_insert(patches_of(pokes, dso), g_steal_pointer(&key), patch);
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
                              : pokes_patch_for(pokes, range.dso, record->address - range.bias,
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
