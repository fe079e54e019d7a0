#include "daemon/machine/space.h"

#include "daemon/image/ranges.h"
#include "daemon/machine/dated_array.h"

enum {
    CHANGES_PER_MAPPING = 16 /* this many changes take as much memory as one mapping */
};

static void note_change(struct space *space, int64_t position)
{
    if (!space->changes)
        space->changes = g_array_new(false, false, sizeof position);
    guint index = dated_array_count_to(space->changes, position);
    if (index == 0 || g_array_index(space->changes, int64_t, index - 1) != position)
        g_array_insert_val(space->changes, index, position);
}

static void insert(struct space *space, struct mapping mapping)
{
    struct mapping_node *node = g_new(struct mapping_node, 1);
    *node = (struct mapping_node){.mapping = mapping};
    dso_add_use(mapping.dso);
    mapping_tree_insert(&space->mappings, node);
    space->count++;
}

static void add(struct space *space, struct mapping mapping, uint64_t start, uint64_t end,
                int64_t from)
{
    if (start >= end)
        return;
    mapping.start = start;
    mapping.end = end;
    mapping.from = from;
    mapping.until = POSITION_NEVER;
    insert(space, mapping);
}

static void free_node(struct mapping_node *node)
{
    dso_drop_use(node->mapping.dso);
    g_free(node);
}

static void end_mapping(struct space *space, struct mapping_node *node, int64_t position)
{
    mapping_tree_remove(&space->mappings, node);
    if (position == node->mapping.from) {
        free_node(node);
        space->count--;
        return;
    }
    node->mapping.until = position;
    mapping_tree_insert(&space->mappings, node);
    *(space->first_ended ? &space->last_ended->next_ended : &space->first_ended) = node;
    space->last_ended = node;
}

static void collect(struct mapping_search *search, struct mapping_node *node)
{
    g_ptr_array_add(search->user_data, node);
}

/* The mappings that have not ended, and overlap the range. */
static GPtrArray *list_current(const struct space *space, uint64_t start, uint64_t end)
{
    struct mapping_search search = {
        start, end, POSITION_NEVER, POSITION_NEVER - 1, start, collect, g_ptr_array_new(),
    };
    mapping_tree_search(space->mappings, &search);
    return search.user_data;
}

void space_clear(struct space *space)
{
    mapping_tree_free(space->mappings, free_node);
    g_clear_pointer(&space->changes, g_array_unref);
    *space = (struct space){.is_global = space->is_global};
}

size_t space_size(const struct space *space)
{
    return space->count + dated_array_length(space->changes) / CHANGES_PER_MAPPING;
}

static void replace(struct space *space, const struct mapping *mapping)
{
    if (mapping->start >= mapping->end)
        return;
    g_autoptr(GPtrArray) overlapped = list_current(space, mapping->start, mapping->end);
    for (guint i = 0; i < overlapped->len; i++) {
        struct mapping_node *node = overlapped->pdata[i];
        struct mapping old = node->mapping;
        int64_t replaced = MAX(mapping->from, old.from);
        end_mapping(space, node, replaced);
        add(space, old, old.start, mapping->start, replaced);
        add(space, old, mapping->end, old.end, replaced);
    }
    add(space, *mapping, mapping->start, mapping->end, mapping->from);
    note_change(space, mapping->from);
}

void space_map(struct space *space, const struct mapping *mapping)
{
    replace(space, mapping);
    const struct image *image = mapping->dso->image;
    if (!space->is_global || mapping->is_poke || !image || image->trampoline.size == 0)
        return;
    const struct trampoline *trampoline = &image->trampoline;
    uint64_t alias = trampoline->alias ? trampoline->alias : TRAMPOLINE_STAND_IN;
    replace(space, &(struct mapping){
                       .start = alias,
                       .end = alias + trampoline->size,
                       .from = mapping->from,
                       .dso = trampoline->has_code ? mapping->dso : mapping->dso->trampoline,
                       .base = alias - trampoline->offset,
                   });
}

void space_unmap_all(struct space *space, int64_t position)
{
    g_autoptr(GPtrArray) current = list_current(space, 0, UINT64_MAX);
    for (guint i = 0; i < current->len; i++) {
        struct mapping_node *node = current->pdata[i];
        if (node->mapping.from <= position)
            end_mapping(space, node, position);
    }
    note_change(space, position);
}

void space_inherit(struct space *space, const struct space *parent, int64_t position)
{
    g_autoptr(GPtrArray) current = list_current(parent, 0, UINT64_MAX);
    for (guint i = 0; i < current->len; i++) {
        const struct mapping *mapping = &((struct mapping_node *)current->pdata[i])->mapping;
        add(space, *mapping, mapping->start, mapping->end, position);
    }
    note_change(space, position);
}

void space_fill(struct space *space, const struct mapping *mappings, size_t count)
{
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(int64_t));
    for (size_t i = 0; i < count; i++) {
        insert(space, mappings[i]);
        g_array_append_val(changes, mappings[i].from);
        if (mappings[i].until < POSITION_NEVER)
            g_array_append_val(changes, mappings[i].until);
    }
    g_array_sort(changes, ranges_compare);
    for (guint i = 0; i < changes->len; i++)
        note_change(space, g_array_index(changes, int64_t, i));
}

bool space_forget(struct space *space, int64_t position)
{
    while (space->first_ended && space->first_ended->mapping.until < position) {
        struct mapping_node *node = space->first_ended;
        space->first_ended = node->next_ended;
        mapping_tree_remove(&space->mappings, node);
        free_node(node);
        space->count--;
    }
    dated_array_forget(space->changes, position, 1);
    return space->first_ended;
}

/* How well a mapping fits a moment. Less is better. */
struct fit {
    enum {
        FIT_CURRENT,
        FIT_ENDED,
        FIT_COMING,
        FIT_NONE
    } kind;
    int64_t distance;
};

/* The mapping must lie within the moment's `since` and `horizon`. */
static struct fit fit_of(const struct mapping *mapping, size_t layer, const struct moment *moment)
{
    if (mapping->from > moment->at)
        return (struct fit){FIT_COMING, mapping->from - moment->at};
    if (mapping->until <= moment->at)
        return (struct fit){FIT_ENDED, moment->at - mapping->until};
    return (struct fit){FIT_CURRENT, (int64_t)layer};
}

static bool fits_better(struct fit a, struct fit b)
{
    return a.kind != b.kind ? a.kind < b.kind : a.distance < b.distance;
}

void space_find_code(struct mapped_range *range, const struct mapping *mapping, uint64_t address)
{
    struct image *image = mapping->is_poke ? mapping->patch : mapping->dso->image;
    if (mapping->anchor == ANCHOR_NONE)
        range->bias = mapping->base;
    if (!image_has_code(image))
        return;
    const struct segment *segment = NULL;
    if (mapping->anchor == ANCHOR_NONE) {
        segment = image_segment_at(image, address - range->bias);
    } else {
        uint64_t linked = image->anchors[mapping->anchor];
        uint64_t slide = linked ? mapping->base - linked : 0;
        segment = image_segment_at_address(image, address - slide);
        if (segment)
            range->bias = slide + segment->address - segment->offset;
    }
    if (!segment) { /* the rest of the mapping may still have code */
        range->start = address;
        range->size = 1;
        return;
    }
    uint64_t within = address - range->bias - segment->offset;
    uint64_t before = MIN(address - range->start, within);
    uint64_t after = MIN(range->size - (address - range->start), segment->size - within);
    range->start = address - before;
    range->size = before + after;
    range->image = image;
    range->segment = segment;
}

struct choice {
    const struct moment *moment;
    size_t layer; /* that is being searched */
    const struct mapping *best;
    size_t best_layer;
    struct fit best_fit;
};

static void choose(struct mapping_search *search, struct mapping_node *node)
{
    struct choice *choice = search->user_data;
    struct fit fit = fit_of(&node->mapping, choice->layer, choice->moment);
    if (!fits_better(fit, choice->best_fit))
        return;
    choice->best = &node->mapping;
    choice->best_layer = choice->layer;
    choice->best_fit = fit;
}

/* Shrinks the range so that it leaves out any mapping that fits the moment better. */
static void narrow(struct mapping_search *search, struct mapping_node *node)
{
    const struct choice *choice = search->user_data;
    if (!fits_better(fit_of(&node->mapping, choice->layer, choice->moment), choice->best_fit))
        return;
    if (node->mapping.end <= search->near)
        search->start = node->mapping.end;
    else
        search->end = node->mapping.start;
}

struct ambiguity {
    const struct mapping *chosen;
    bool is_ambiguous;
};

static bool have_same_code(const struct mapping *a, const struct mapping *b)
{
    return a->dso == b->dso && a->base == b->base && a->anchor == b->anchor && a->patch == b->patch;
}

/* Narrows the range, so that either all of it is ambiguous or none of it is. */
static void note_earlier_mapping(struct mapping_search *search, struct mapping_node *node)
{
    struct ambiguity *ambiguity = search->user_data;
    const struct mapping *earlier = &node->mapping;
    if (have_same_code(earlier, ambiguity->chosen))
        return;
    if (earlier->end <= search->near) {
        search->start = earlier->end;
    } else if (earlier->start > search->near) {
        search->end = earlier->start;
    } else {
        ambiguity->is_ambiguous = true;
        search->start = MAX(search->start, earlier->start);
        search->end = MIN(search->end, earlier->end);
    }
}

/*
 * Narrows the search by the mappings that came before the chosen one within the moment. Returns
 * whether one of them had other code at the address.
 */
static bool find_earlier_mappings(const struct space *space, const struct mapping *chosen,
                                  const struct moment *moment, struct mapping_search *search)
{
    struct ambiguity ambiguity = {chosen, false};
    struct mapping_search others = {
        search->start, search->end,          moment->at, moment->since,
        search->near,  note_earlier_mapping, &ambiguity,
    };
    mapping_tree_search(space->mappings, &others);
    search->start = others.start;
    search->end = others.end;
    return ambiguity.is_ambiguous;
}

struct mapped_range space_resolve(const struct space *const *spaces, size_t count, uint64_t address,
                                  const struct moment *moment, int64_t *changes)
{
    struct choice choice = {.moment = moment, .best_fit = {FIT_NONE, 0}};
    struct mapping_search search = {
        address, address + 1, moment->horizon, moment->since, address, choose, &choice,
    };
    for (choice.layer = 0; choice.layer < count; choice.layer++) {
        const struct space *space = spaces[choice.layer];
        mapping_tree_search(space->mappings, &search);
        guint passed = dated_array_count_to(space->changes, moment->at);
        if (passed < dated_array_length(space->changes))
            *changes = MIN(*changes, g_array_index(space->changes, int64_t, passed));
    }

    search.start = choice.best ? choice.best->start : 0;
    search.end = choice.best ? choice.best->end : UINT64_MAX;
    search.found = narrow;
    size_t others = choice.best_fit.kind == FIT_CURRENT ? choice.best_layer : count;
    for (choice.layer = 0; choice.layer < others; choice.layer++)
        mapping_tree_search(spaces[choice.layer]->mappings, &search);
    bool is_ambiguous =
        choice.best && moment->since < moment->at &&
        find_earlier_mappings(spaces[choice.best_layer], choice.best, moment, &search);
    struct mapped_range range = {search.start, search.end - search.start,
                                 .is_ambiguous = is_ambiguous};
    if (choice.best) {
        range.dso = choice.best->dso;
        range.is_poke = choice.best->is_poke;
        range.global = spaces[choice.best_layer]->is_global;
        space_find_code(&range, choice.best, address);
    }
    return range;
}
