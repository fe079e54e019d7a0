#include "daemon/render/label_places.h"

#include "proto/frame_names.h"

/* A label's site is an offset in its parent's dso, and that is nearly always the same one. */
struct known_site {
    const struct dso *dso;
    uint32_t place;
};

struct label_places {
    struct labels *labels;
    struct locations *locations;
    /* These are by the number of a label, and zero for one that has not been asked about. */
    GArray *functions; /* of uint32_t */
    GArray *sites;     /* of struct known_site */
};

struct label_places *label_places_new(struct labels *labels, struct locations *locations)
{
    struct label_places *places = g_new(struct label_places, 1);
    *places = (struct label_places){labels, locations, g_array_new(false, true, sizeof(uint32_t)),
                                    g_array_new(false, true, sizeof(struct known_site))};
    return places;
}

void label_places_free(struct label_places *places)
{
    if (!places)
        return;
    g_array_unref(places->functions);
    g_array_unref(places->sites);
    g_free(places);
}

static void make_room(struct label_places *places, bool with_sites)
{
    g_array_set_size(places->functions, labels_end(places->labels));
    if (with_sites)
        g_array_set_size(places->sites, places->functions->len);
}

static uint32_t find_function(struct label_places *places, const struct label *label)
{
    const struct label_key *key = &label->key;
    if (key->entry == ENTRY_MERGED)
        return locations_made_up(places->locations, FRAME_NAME_MERGED);
    uint32_t *known = &g_array_index(places->functions, uint32_t, label->function);
    if (*known == NO_PLACE)
        *known = locations_place(places->locations, key->dso,
                                 key->function ? key->function->offset : NO_OFFSET, key->mode,
                                 key->privileged);
    return *known;
}

static inline uint32_t function_of(struct label_places *places, uint32_t label)
{
    uint32_t *known = &g_array_index(places->functions, uint32_t, label);
    if (G_UNLIKELY(*known == NO_PLACE))
        *known = find_function(places, labels_get(places->labels, label));
    return *known;
}

static inline uint32_t site_of(struct label_places *places, const struct thread_profile *profile,
                               const struct frozen_node *node)
{
    if (node->parent == ROOT_NODE)
        return NO_PLACE;
    const struct label_key *parent =
        &labels_get(places->labels, profile->nodes[node->parent].label)->key;
    struct known_site *known = &g_array_index(places->sites, struct known_site, node->label);
    if (G_LIKELY(known->dso == parent->dso))
        return known->place;
    uint64_t offset = labels_get(places->labels, node->label)->key.site;
    *known = (struct known_site){parent->dso, NO_PLACE};
    if (offset != NO_OFFSET && parent->dso)
        known->place = locations_place(places->locations, parent->dso, offset, parent->mode,
                                       parent->privileged);
    return known->place;
}

static inline bool is_unrooted(const struct label_places *places, const struct frozen_node *node)
{
    if (G_LIKELY(node->parent != ROOT_NODE))
        return false;
    enum entry_kind entry = labels_get(places->labels, node->label)->key.entry;
    return entry != ENTRY_FIRST && entry != ENTRY_MERGED;
}

static uint32_t *new_map(const struct thread_profile *profile)
{
    uint32_t *contexts = g_new(uint32_t, profile->end);
    contexts[NO_CONTEXT] = contexts[ROOT_NODE] = TOP_CONTEXT;
    return contexts;
}

uint32_t *label_places_copy(struct label_places *places, const struct thread_profile *profile,
                            struct call_tree *tree)
{
    make_room(places, true);
    call_tree_reserve(tree, profile->end);
    uint32_t *contexts = new_map(profile);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        const struct frozen_node *node = &profile->nodes[i];
        uint32_t function = function_of(places, node->label);
        contexts[i] = call_tree_append(tree, contexts[node->parent], function,
                                       site_of(places, profile, node));
        tree->contexts[contexts[i]].counts = thread_profile_counts(profile, i);
        if (is_unrooted(places, node))
            g_array_append_val(tree->unrooted, contexts[i]);
    }
    return contexts;
}

uint32_t *label_places_sum(struct label_places *places, const struct thread_profile *profile,
                           bool with_sites, struct call_tree *tree)
{
    make_room(places, with_sites);
    call_tree_reserve_to_find(tree, profile->end);
    uint32_t *contexts = new_map(profile);
    for (uint32_t i = ROOT_NODE + 1; i < profile->end; i++) {
        const struct frozen_node *node = &profile->nodes[i];
        uint32_t parent = contexts[node->parent];
        if (is_unrooted(places, node))
            parent = call_tree_find(
                tree, TOP_CONTEXT, locations_made_up(places->locations, FRAME_NAME_UNKNOWN_CALLERS),
                NO_PLACE);
        uint32_t function = function_of(places, node->label);
        contexts[i] = call_tree_find(tree, parent, function,
                                     with_sites ? site_of(places, profile, node) : NO_PLACE);
        node_counts_add(&tree->contexts[contexts[i]].counts, thread_profile_counts(profile, i));
    }
    return contexts;
}
