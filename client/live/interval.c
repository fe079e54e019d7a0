#include "client/live/interval.h"

#include "client/commands/summary.h"
#include "client/live/survey.h"
#include "client/profile/builder.h"
#include "proto/wire.h"

/* Gives the trees of one capture's two profiles the same groups. */
struct grouping {
    json_t *names;   /* by a thread's IDs, its latest name */
    json_t *numbers; /* by name, the group's stand-in for a thread ID */
};

static const char *group_name(struct grouping *grouping, const json_t *tree)
{
    const char *comm = summary_text(tree, "comm", "");
    if (summary_number(tree, "tid") <= 0)
        return comm;
    g_autofree char *ids =
        g_strdup_printf("%lld/%lld", summary_number(tree, "pid"), summary_number(tree, "tid"));
    if (!json_object_get(grouping->names, ids))
        json_object_set_new(grouping->names, ids, json_string(comm));
    return summary_text(grouping->names, ids, "");
}

/* A copy of a protocol's Profile whose trees have their groups' IDs, so that a builder sums them.
 */
static json_t *regroup(json_t *profile, struct grouping *grouping)
{
    json_t *regrouped = json_array();
    const json_t *trees = json_object_get(profile, "threads");
    for (size_t i = 0; i < json_array_size(trees); i++) {
        json_t *tree = json_copy(json_array_get(trees, i));
        const char *name = group_name(grouping, json_array_get(trees, i));
        if (!json_object_get(grouping->numbers, name))
            json_object_set_new(grouping->numbers, name,
                                json_integer((json_int_t)json_object_size(grouping->numbers)));
        json_object_update_new(tree, json_pack("{sO ss sn sn}", "tid",
                                               json_object_get(grouping->numbers, name), "comm",
                                               name, "pid", "cpu"));
        json_array_append_new(regrouped, tree);
    }
    json_t *copy = json_copy(profile);
    json_object_set_new(copy, "threads", regrouped);
    return copy;
}

static bool add_difference(ProfileBuilder *builder, json_t *before, json_t *after, GError **error)
{
    g_autoptr(json_t) names = json_object();
    g_autoptr(json_t) numbers = json_object();
    struct grouping grouping = {.names = names, .numbers = numbers};
    g_autoptr(json_t) added = regroup(after, &grouping);
    g_autoptr(json_t) subtracted = before ? regroup(before, &grouping) : NULL;
    return profile_builder_add(builder, added, error) &&
           (!subtracted || profile_builder_subtract(builder, subtracted, error));
}

static Profile *subtract(const json_t *earlier, const json_t *later, bool by_name, GError **error)
{
    g_autoptr(ProfileBuilder) builder = profile_builder_new();
    if (!by_name)
        profile_builder_forget_threads(builder);
    for (size_t i = 0; i < json_array_size(later); i++) {
        const json_t *entry = json_array_get(later, i);
        json_t *after = json_object_get(entry, "profile");
        json_t *before =
            json_object_get(survey_find(earlier, json_object_get(entry, "status")), "profile");
        if (before != after && !add_difference(builder, before, after, error))
            return NULL;
    }
    return profile_builder_finish(g_steal_pointer(&builder));
}

static bool has_negative_count(const Profile *profile)
{
    for (int32_t i = 0; i < profile->node_count; i++) {
        if (profile->nodes[i].instructions < 0 || profile->nodes[i].calls < 0)
            return true;
    }
    for (int32_t i = 0; i < profile->block_count; i++) {
        if (profile->blocks[i].instructions < 0)
            return true;
    }
    return false;
}

Profile *interval_between(const json_t *earlier, const json_t *later, GError **error)
{
    g_autoptr(Profile) by_name = subtract(earlier, later, true, error);
    if (by_name && has_negative_count(by_name))
        return subtract(earlier, later, false, error);
    return g_steal_pointer(&by_name);
}
