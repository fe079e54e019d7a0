#include "daemon/replay/graph/labels.h"

#include "daemon/replay/stack/places.h"

#define LABEL_BYTES (sizeof(struct label) + sizeof(void *) + SHARED_SET_BYTES_PER_ITEM)

static uint64_t hash_key(const void *item)
{
    const struct label_key *key = item;
    uint64_t hash = shared_set_mix((uintptr_t)key->dso + key->entry, (uintptr_t)key->function);
    return shared_set_mix(hash, key->site);
}

static bool has_key(const void *item, const void *wanted)
{
    const struct label_key *a = item;
    const struct label_key *b = wanted;
    return a->function == b->function && a->site == b->site && a->dso == b->dso &&
           a->entry == b->entry && a->mode == b->mode && a->privileged == b->privileged;
}

void labels_init(struct labels *labels, struct budget *budget)
{
    *labels = (struct labels){.lock = MUTEX_OF(LOCK_GRAPH_TABLES), .budget = budget};
    shared_set_init(&labels->set, hash_key);
}

void labels_clear(struct labels *labels)
{
    budget_give(labels->budget, RESOURCE_PROFILE_BYTES, labels->set.count * LABEL_BYTES);
    shared_set_clear(&labels->set, NULL);
    numbering_clear(&labels->numbers);
    arena_clear(&labels->memory);
}

/* Hold the lock. */
static const struct label *find_or_add(struct labels *labels, const struct label_key *key)
{
    struct label *label = shared_set_find(&labels->set, hash_key(key), has_key, key);
    if (label)
        return label;
    struct label_key siteless = *key;
    siteless.site = NO_OFFSET;
    struct label_key function = {key->dso, key->function, NO_OFFSET, .privileged = key->privileged};
    label = arena_take(&labels->memory, sizeof *label);
    *label = (struct label){.key = *key};
    label->number = numbering_add(&labels->numbers, label);
    g_assert(label->number < 1 << LABEL_NUMBER_BITS);
    label->without_site = has_key(key, &siteless) ? label : find_or_add(labels, &siteless);
    label->function =
        has_key(key, &function) ? label->number : find_or_add(labels, &function)->number;
    shared_set_add(&labels->set, label);
    budget_charge(labels->budget, RESOURCE_PROFILE_BYTES, LABEL_BYTES);
    return label;
}

const struct label *labels_find(const struct labels *labels, const struct label_key *key)
{
    return shared_set_find(&labels->set, hash_key(key), has_key, key);
}

const struct label *labels_intern(struct labels *labels, const struct label_key *key)
{
    const struct label *label = labels_find(labels, key);
    if (label)
        return label;
    WITH_MUTEX(&labels->lock);
    return find_or_add(labels, key);
}

const struct label *labels_of_place(struct labels *labels, const struct place *place, uint64_t site,
                                    enum entry_kind entry)
{
    return labels_intern(labels,
                         &(struct label_key){place->dso, place_function(place), site,
                                             (uint8_t)entry, place->mode, place->privileged});
}

const struct label *labels_merged(struct labels *labels)
{
    return labels_intern(labels, &(struct label_key){.site = NO_OFFSET, .entry = ENTRY_MERGED});
}

uint32_t labels_end(struct labels *labels)
{
    WITH_MUTEX(&labels->lock);
    return labels->numbers.highest + 1;
}

size_t labels_size(struct labels *labels)
{
    return (labels_end(labels) - 1) * LABEL_BYTES;
}
