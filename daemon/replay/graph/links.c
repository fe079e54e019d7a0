#include "daemon/replay/graph/links.h"

#include "daemon/replay/stack/places.h"

#define LINK_BYTES (sizeof(struct link) + sizeof(void *) + SHARED_SET_BYTES_PER_ITEM)

enum {
    /* The numbers above this are left for links with no exit, which are never refused. */
    MAX_LINKS_WITH_EXITS = 1 << (LINK_NUMBER_BITS - 2)
};

G_STATIC_ASSERT(2 * sizeof(struct link) == CACHE_LINE);

struct links *links_new(struct budget *budget)
{
    struct links *links = g_new0(struct links, 1);
    labels_init(&links->labels, budget);
    shared_set_init(&links->set, links_hash);
    links->lock = MUTEX_OF(LOCK_GRAPH_TABLES);
    return links;
}

static void clear_table(struct links *links)
{
    budget_give(links->labels.budget, RESOURCE_PROFILE_BYTES, links->set.count * LINK_BYTES);
    shared_set_clear(&links->set, NULL);
    numbering_clear(&links->numbers);
    arena_clear(&links->memory);
}

void links_free(struct links *links)
{
    clear_table(links);
    labels_clear(&links->labels);
    g_free(links);
}

/* Works out what the step does, as far as no stack is needed for that. */
static void describe(struct link *link, struct labels *labels, const struct linked_code *from,
                     const struct linked_code *to)
{
    const struct block *exit = flow_last_block(link->key.words);
    const struct block *first = flow_run(link->key.words)->blocks[0];
    struct transfer transfer = {exit, flow_block_last(&from->code, exit),
                                flow_block_start(&to->code, first)};
    enum effect effect = flow_ends_taken(link->key.words) ? stack_classify(&transfer) : EFFECT_NONE;
    bool is_call = effect == EFFECT_CALL;
    link->effect = effect & 3U;
    link->return_offset = (uint32_t)(is_call ? exit->offset + exit->size : first->offset);
    link->ignored_bits = arch_of(is_call ? exit->mode : first->mode)->ignored_address_bits & 3U;
    struct label_key key = {to->code.dso, first->function, NO_OFFSET,
                            .privileged = to->code.privileged};
    bool may_jump_out = effect == EFFECT_NONE && (from != to || exit->function != first->function);
    if (!is_call && !may_jump_out) {
        link->label.function = labels_intern(labels, &key)->number;
        return;
    }
    bool is_start = first->function && first->function->offset == first->offset;
    key.site = transfer.from.offset;
    key.entry = is_call ? ENTRY_CALL : is_start ? ENTRY_JUMP : ENTRY_MIDDLE;
    key.mode = first->mode;
    link->label = label_summarize(labels_intern(labels, &key));
}

static const struct link *add_copy(struct links *links, const struct link *like)
{
    struct link *link = arena_take(&links->memory, sizeof *link);
    *link = *like;
    link->number = numbering_add(&links->numbers, link) & ((1 << LINK_NUMBER_BITS) - 1);
    shared_set_add(&links->set, link);
    budget_charge(links->labels.budget, RESOURCE_PROFILE_BYTES, LINK_BYTES);
    return link;
}

const struct link *links_add(struct links *links, const struct link_key *key,
                             const struct linked_code *from, const struct linked_code *to)
{
    struct budget *budget = links->labels.budget;
    struct link like = {.key = *key, .effect = EFFECT_DEPENDS};
    /* Indirect branches can pair blocks in far more ways than there are blocks. */
    if (link_has_exit(&like) && budget_is_spent(budget, RESOURCE_PROFILE_BYTES))
        return NULL;
    if (link_has_exit(&like) && to)
        describe(&like, &links->labels, from, to);
    WITH_MUTEX(&links->lock);
    struct link *link = shared_set_find(&links->set, links_hash(key), links_match, key);
    if (link || (link_has_exit(&like) && links->set.count >= MAX_LINKS_WITH_EXITS))
        return link;
    return add_copy(links, &like);
}

const struct link *links_to_place(struct links *links, flow_word before,
                                  const struct linked_code *from, const struct place *target)
{
    struct link_key key = {link_words(before, 0), from->file, 0};
    if (target && target->dso == from->code.dso) {
        struct label_key place = {.dso = target->dso, .site = target->offset};
        const struct label *label = budget_is_spent(links->labels.budget, RESOURCE_PROFILE_BYTES)
                                        ? labels_find(&links->labels, &place)
                                        : labels_intern(&links->labels, &place);
        if (!label)
            return NULL;
        key.to_file = label->number;
    }
    return shared_set_find(&links->set, links_hash(&key), links_match, &key)
               ?: links_add(links, &key, from, NULL);
}

static bool is_among(const struct links *links, uint32_t file, GHashTable *dsos)
{
    return file != 0 && g_hash_table_contains(dsos, labels_get(&links->labels, file)->key.dso);
}

/* What stays of the link without those dsos. Its words are 0 if nothing does. */
static struct link remainder_of(const struct links *links, const struct link *link,
                                GHashTable *dsos)
{
    struct link_key key = link->key;
    bool loses_exit = is_among(links, key.from_file, dsos);
    bool loses_run = is_among(links, key.to_file, dsos);
    if (!loses_exit && !loses_run)
        return *link;
    struct link rest = {.effect = EFFECT_DEPENDS};
    if (!loses_run && link_has_run(link))
        rest.key = (struct link_key){link_words(0, key.words), 0, key.to_file};
    else if (!loses_exit && flow_ends_taken(key.words))
        rest.key = (struct link_key){link_words(key.words, 0), key.from_file, 0};
    return rest;
}

uint32_t *links_forget(struct links *links, GHashTable *dsos)
{
    struct links old = {.labels.budget = links->labels.budget,
                        .set = links->set,
                        .numbers = links->numbers,
                        .memory = links->memory};
    shared_set_init(&links->set, links_hash);
    links->numbers = (struct numbering){0};
    links->memory = (struct arena){0};
    uint32_t *map = g_new0(uint32_t, old.numbers.highest + 1);
    for (uint32_t number = 1; number <= old.numbers.highest; number++) {
        struct link rest = remainder_of(links, links_get(&old, number), dsos);
        if (rest.key.words == 0)
            continue;
        const struct link *link =
            shared_set_find(&links->set, links_hash(&rest.key), links_match, &rest.key);
        map[number] = (link ?: add_copy(links, &rest))->number;
    }
    clear_table(&old);
    return map;
}

uint32_t links_end(struct links *links)
{
    WITH_MUTEX(&links->lock);
    return links->numbers.highest + 1;
}

size_t links_size(struct links *links)
{
    return (links_end(links) - 1) * LINK_BYTES + labels_size(&links->labels);
}
