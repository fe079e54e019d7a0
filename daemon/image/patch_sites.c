#include "daemon/image/patch_sites.h"

#include "daemon/image/ranges.h"

#include <stdlib.h>
#include <string.h>

void patch_sites_start(struct patch_sites *sites)
{
    sites->list = g_array_new(false, false, sizeof(struct patch_site));
}

void patch_sites_clear(struct patch_sites *sites)
{
    g_clear_pointer(&sites->list, g_array_unref);
    g_clear_pointer(&sites->index, g_free);
}

static void add_form(struct patch_site *site, uint32_t form)
{
    for (unsigned i = 0; i < site->form_count; i++) {
        if (site->forms[i] == form)
            return;
    }
    if (site->form_count < SITE_MAX_FORMS)
        site->forms[site->form_count++] = form;
    else
        site->forms[SITE_MAX_FORMS - 1] = SITE_FORM_UNKNOWN;
}

/* A site that several entries patch has all their forms, and a group of its own. */
static void merge(struct patch_site *site, const struct patch_site *other)
{
    for (unsigned i = 0; i < other->form_count; i++)
        add_form(site, other->forms[i]);
    site->group = SITE_SHARED_GROUPS + site->offset;
    site->kind = MAX(site->kind, other->kind);
}

void patch_sites_settle(struct patch_sites *sites)
{
    ranges_sort(sites->list, NULL);
    struct patch_site *list = (void *)sites->list->data;
    guint count = 0;
    for (guint i = 0; i < sites->list->len; i++) {
        sites->lacks_expectation |= list[i].expected == SITE_NO_EXPECTATION;
        if (count > 0 && list[count - 1].offset == list[i].offset)
            merge(&list[count - 1], &list[i]);
        else
            list[count++] = list[i];
    }
    g_array_set_size(sites->list, count);
    if (count == 0)
        return;
    uint64_t last = list[count - 1].offset;
    while (sites->shift < 63 && last >> sites->shift > count)
        sites->shift++;
    sites->index = g_new(uint32_t, (last >> sites->shift) + 1);
    guint first = 0;
    for (uint64_t bucket = 0; bucket <= last >> sites->shift; bucket++) {
        while (list[first].offset >> sites->shift < bucket)
            first++;
        sites->index[bucket] = first;
    }
}

const struct patch_site *patch_sites_find(const struct patch_sites *sites, uint64_t offset,
                                          uint64_t size)
{
    if (!sites->index)
        return NULL;
    const struct patch_site *list = (const void *)sites->list->data;
    guint high = sites->list->len - 1;
    if (offset > list[high].offset)
        return NULL;
    uint64_t bucket = offset >> sites->shift;
    guint low = sites->index[bucket];
    if (bucket < list[high].offset >> sites->shift)
        high = sites->index[bucket + 1];
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (list[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return list[low].offset - offset < size ? &list[low] : NULL;
}

static uint64_t secret;

__attribute__((constructor)) static void choose_secret(void)
{
    secret = (uint64_t)arc4random() << 32 | arc4random() | 1;
}

static guint hash_group(const void *group)
{
    return (guint)(GPOINTER_TO_SIZE(group) * secret >> 32);
}

GHashTable *patch_groups_new(void)
{
    return g_hash_table_new(hash_group, NULL);
}

uint64_t patch_sites_size(const struct patch_sites *sites)
{
    return sites->list ? sites->list->len * (sizeof(struct patch_site) + sizeof *sites->index) : 0;
}

static bool same_site(const struct patch_site *a, const struct patch_site *b)
{
    return a->offset == b->offset && a->group == b->group && a->kind == b->kind &&
           a->expected == b->expected && a->form_count == b->form_count &&
           memcmp(a->forms, b->forms, sizeof a->forms) == 0;
}

bool patch_sites_equal(const struct patch_sites *a, const struct patch_sites *b)
{
    if (!a->list || !b->list)
        return a->list == b->list;
    bool is_same = a->is_unpatched == b->is_unpatched && a->has_keys == b->has_keys &&
                   a->list->len == b->list->len;
    for (guint i = 0; is_same && i < a->list->len; i++)
        is_same = same_site(&g_array_index(a->list, struct patch_site, i),
                            &g_array_index(b->list, struct patch_site, i));
    return is_same;
}
