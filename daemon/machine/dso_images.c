#include "daemon/machine/dso_images.h"

#include "daemon/base/fault.h"
#include "daemon/image/outline.h"
#include "daemon/image/registry.h"

#include <string.h>

/* perf pads build IDs to 20 bytes with zeros. */
static bool same_build_id(const char *a, const char *b)
{
    size_t common = MIN(strlen(a), strlen(b));
    return strncmp(a, b, common) == 0 && a[common + strspn(a + common, "0")] == '\0' &&
           b[common + strspn(b + common, "0")] == '\0';
}

static void offer(struct dso *dso)
{
    dso->offered_round = dso->idle_dsos->round;
    dso_update_idleness(dso);
}

static bool is_released(const struct dso *dso)
{
    return dso && dso->image && !dso_holds_image(dso);
}

/*
 * Earlier counts are named by a dso's newest image. So one with other names gets a new dso, unless
 * the old one is mapped already.
 */
static struct dso *dso_for(struct name_table *names, const char *path, const char *build_id,
                           const struct image *image)
{
    const struct dso *dso = name_table_find_dso(names, path, build_id);
    if (is_released(dso) && dso->interned.uses == 0 && !outline_has_names_of(dso->image, image))
        name_table_hide_dso(names, path, build_id);
    return name_table_intern_dso(names, path, build_id);
}

static bool attach(struct name_table *names, const char *path, const char *build_id,
                   struct image *image)
{
    struct dso *dso = dso_for(names, path, build_id, image);
    if (!dso->image || (is_released(dso) && outline_has_layout_of(dso->image, image)))
        dso->image = registry_retain(image, names->usage->budget);
    if (dso->image != image)
        return false;
    offer(dso);
    if (image->trampoline.size > 0 && !image->trampoline.has_code) {
        dso->trampoline = name_table_intern_dso(names, TRAMPOLINE_PATH, NULL);
        dso->trampoline->interned.is_pinned = true;
    }
    return true;
}

bool dso_images_add(struct name_table *names, const char *path, const char *build_id,
                    struct image *image, GError **error)
{
    if (build_id && image->build_id && !same_build_id(build_id, image->build_id))
        return FAIL(error, FAULT_BAD_INPUT, "its build ID is %s, but %s was traced",
                    image->build_id, build_id);
    name_table_sweep(names, !usage_has_room(names->usage, RESOURCE_MAPPINGS, NAME_COST, NULL));
    if (!usage_has_room(names->usage, RESOURCE_MAPPINGS, NAME_COST, error))
        return false;
    if (!attach(names, path, build_id, image))
        return FAIL(error, FAULT_BAD_INPUT, "the capture has other code by that name");
    if (!build_id && image->build_id)
        attach(names, path, image->build_id, image);
    return true;
}

void dso_images_continue_names(const struct name_table *names, const char *path,
                               const char *build_id, struct image *image)
{
    const struct dso *dso = name_table_find_dso(names, path, build_id);
    if (!is_released(dso))
        dso = name_table_find_dso(names, path, image->build_id);
    if (is_released(dso) && outline_has_names_of(dso->image, image))
        image_share_kept_names(image, dso->image);
}

bool dso_images_renew(struct name_table *names, const char *path, const char *build_id)
{
    names->idle.agent_renews = true;
    struct dso *dso = name_table_find_dso(names, path, build_id);
    if (!dso || !dso_holds_image(dso))
        return false;
    offer(dso);
    return true;
}

/*
 * Stacks and labels may point into the kept names of any image that the dso has had. So an earlier
 * outline goes only if the new one has the same kept names, as it nearly always does.
 */
static struct image *make_outline(struct usage *usage, struct dso *dso, const struct image *image)
{
    struct kept_outline *kept = dso->outlines ? dso->outlines->data : NULL;
    struct image *outline = outline_new(image, kept ? kept->image : NULL);
    if (kept && kept->image->kept == outline->kept) {
        usage_count(usage, RESOURCE_PROFILE_BYTES, -(int64_t)kept->size);
        image_free(kept->image);
    } else {
        dso->outlines = g_slist_prepend(dso->outlines, kept = g_new(struct kept_outline, 1));
    }
    *kept = (struct kept_outline){outline, outline_size(outline)};
    usage_count(usage, RESOURCE_PROFILE_BYTES, (int64_t)kept->size);
    /* The dso itself is now only a part of the profile too. */
    usage_count(usage, RESOURCE_PROFILE_BYTES, (int64_t)dso->interned.cost * BYTES_PER_MAPPING);
    usage_count(usage, RESOURCE_MAPPINGS, -(int64_t)dso->interned.cost);
    dso->interned.cost = 0;
    return outline;
}

struct image *dso_images_release(struct name_table *names, struct dso *dso)
{
    struct image *image = dso->image;
    dso->image = dso_was_reached(dso) ? make_outline(names->usage, dso, image) : NULL;
    dso_update_idleness(dso);
    return image;
}
