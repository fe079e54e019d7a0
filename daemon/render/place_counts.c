#include "daemon/render/place_counts.h"

#include "daemon/render/line_groups.h"

enum verdict {
    NOT_ASKED,
    COUNTED,
    LEFT_OUT,
};

struct place_counter {
    struct links *links;
    struct locations *locations;
    struct line_groups *line_groups;
    bool counts_all_code;
    GPtrArray *known; /* by the number of a link: the groups of all its blocks, or NULL */
    struct arena memory;
    GArray *verdicts; /* of uint8_t, by the number of a label: an enum verdict */

    /* These are for the node in hand. */
    GArray *entries;      /* of struct link_count */
    GArray *blocks;       /* of struct mapped_block */
    GArray *groups;       /* of struct line_group */
    GArray *instructions; /* of uint64_t, by place */
    GArray *counted;      /* of uint32_t: the places that have any */
};

struct mapped_block {
    const struct label_key *file;
    const struct block *block;
};

struct place_counter *place_counter_new(struct links *links, struct locations *locations,
                                        const struct naming *naming, bool counts_all_code)
{
    struct place_counter *counter = g_new(struct place_counter, 1);
    *counter = (struct place_counter){
        .links = links,
        .locations = locations,
        .line_groups = line_groups_new(locations, naming),
        .counts_all_code = counts_all_code,
        .known = g_ptr_array_new(),
        .verdicts = g_array_new(false, true, sizeof(uint8_t)),
        .entries = g_array_new(false, false, sizeof(struct link_count)),
        .blocks = g_array_new(false, false, sizeof(struct mapped_block)),
        .groups = g_array_new(true, false, sizeof(struct line_group)),
        .instructions = g_array_new(false, true, sizeof(uint64_t)),
        .counted = g_array_new(false, false, sizeof(uint32_t)),
    };
    return counter;
}

void place_counter_free(struct place_counter *counter)
{
    if (!counter)
        return;
    line_groups_free(counter->line_groups);
    g_ptr_array_unref(counter->known);
    arena_clear(&counter->memory);
    g_array_unref(counter->verdicts);
    g_array_unref(counter->entries);
    g_array_unref(counter->blocks);
    g_array_unref(counter->groups);
    g_array_unref(counter->instructions);
    g_array_unref(counter->counted);
    g_free(counter);
}

static void list_blocks(struct place_counter *counter, uint32_t number)
{
    const struct link *link = links_get(counter->links, number);
    if (!link_has_run(link))
        return;
    const struct run *run = flow_run(link->key.words);
    const struct label_key *file = &labels_get(&counter->links->labels, link->key.to_file)->key;
    for (unsigned i = 0; i < run->count; i++)
        g_array_append_vals(counter->blocks, &(struct mapped_block){file, run->blocks[i]}, 1);
}

static const struct line_group *groups_of_block(struct place_counter *counter, guint index)
{
    struct mapped_block mapped = g_array_index(counter->blocks, struct mapped_block, index);
    return line_groups_of(counter->line_groups, mapped.file->dso, mapped.block,
                          mapped.file->privileged);
}

static int compare_blocks(const void *left, const void *right)
{
    const struct block *a = ((const struct mapped_block *)left)->block;
    const struct block *b = ((const struct mapped_block *)right)->block;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->variant > b->variant) - (a->variant < b->variant);
}

/* The order of links depends on timing, so their places get numbers in the order of the code. */
static void number_new_places(struct place_counter *counter)
{
    g_array_set_size(counter->blocks, 0);
    for (guint i = 0; i < counter->entries->len; i++) {
        uint32_t link = g_array_index(counter->entries, struct link_count, i).link;
        if (!counter->known->pdata[link])
            list_blocks(counter, link);
    }
    if (counter->blocks->len == 0)
        return;
    g_array_sort(counter->blocks, compare_blocks);
    for (guint i = 0; i < counter->blocks->len; i++)
        groups_of_block(counter, i);
    g_array_set_size(counter->instructions, locations_end(counter->locations));
}

/* They end with one that has no instructions. */
static const struct line_group *groups_of_link(struct place_counter *counter, uint32_t link)
{
    if (G_LIKELY(counter->known->pdata[link]))
        return counter->known->pdata[link];
    g_array_set_size(counter->blocks, 0);
    g_array_set_size(counter->groups, 0);
    list_blocks(counter, link);
    for (guint i = 0; i < counter->blocks->len; i++) {
        for (const struct line_group *group = groups_of_block(counter, i); group->instructions > 0;
             group++)
            g_array_append_vals(counter->groups, group, 1);
    }
    size_t size = (counter->groups->len + 1) * sizeof(struct line_group);
    return counter->known->pdata[link] =
               memcpy(arena_take(&counter->memory, size), counter->groups->data, size);
}

static int compare_numbers(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static void count_entries(struct place_counter *counter, uint32_t context, struct call_tree *tree)
{
    number_new_places(counter);
    uint64_t *instructions = (void *)counter->instructions->data;
    for (guint i = 0; i < counter->entries->len; i++) {
        struct link_count entry = g_array_index(counter->entries, struct link_count, i);
        for (const struct line_group *group = groups_of_link(counter, entry.link);
             entry.count > 0 && group->instructions > 0; group++) {
            if (instructions[group->place] == 0)
                g_array_append_val(counter->counted, group->place);
            instructions[group->place] += entry.count * group->instructions;
        }
    }
    g_array_sort(counter->counted, compare_numbers);
    for (guint i = 0; i < counter->counted->len; i++) {
        uint32_t place = g_array_index(counter->counted, uint32_t, i);
        g_array_append_vals(tree->places,
                            &(struct place_count){context, place, instructions[place]}, 1);
        instructions[place] = 0;
    }
    g_array_set_size(counter->counted, 0);
    g_array_set_size(counter->entries, 0);
}

static bool is_counted(const struct place_counter *counter, uint32_t label)
{
    uint8_t *verdict = &g_array_index(counter->verdicts, uint8_t, label);
    if (G_UNLIKELY(*verdict == NOT_ASKED)) {
        const struct label_key *key = &labels_get(&counter->links->labels, label)->key;
        bool has_places =
            key->dso && (!key->function || line_groups_divide(counter->line_groups, key->dso));
        *verdict = counter->counts_all_code || has_places ? COUNTED : LEFT_OUT;
    }
    return *verdict == COUNTED;
}

/* The entries of the nodes that are counted, by node. */
static struct link_log select_links(const struct place_counter *counter,
                                    const struct thread_profile *profile)
{
    g_autofree uint32_t *selection = g_new0(uint32_t, profile->end);
    bool has_any = false;
    g_array_set_size(counter->verdicts, labels_end(&counter->links->labels));
    for (uint32_t node = ROOT_NODE + 1; node < profile->end; node++) {
        if (is_counted(counter, profile->nodes[node].label) &&
            thread_profile_counts(profile, node).instructions > 0) {
            selection[node] = node;
            has_any = true;
        }
    }
    struct link_log log = {0};
    if (has_any) {
        link_log_add_all(&log, &profile->links, selection);
        link_log_trim(&log);
        link_log_compact(&log, profile->end);
    }
    return log;
}

void place_counter_add(struct place_counter *counter, const struct thread_profile *profile,
                       const uint32_t *contexts, struct call_tree *tree)
{
    struct link_log log = select_links(counter, profile);
    if (link_log_length(&log) > 0)
        g_ptr_array_set_size(counter->known, (gint)links_end(counter->links));
    size_t small = 0;
    size_t large = 0;
    for (uint32_t node = ROOT_NODE + 1; small + large < link_log_length(&log); node++) {
        for (; small < log.small_count && link_log_at(&log, small).node == node; small++)
            g_array_append_vals(counter->entries, (struct link_count[]){link_log_at(&log, small)},
                                1);
        for (; large < log.large_count && log.large[large].node == node; large++)
            g_array_append_val(counter->entries, log.large[large]);
        if (counter->entries->len > 0)
            count_entries(counter, contexts[node], tree);
    }
    link_log_clear(&log);
}
