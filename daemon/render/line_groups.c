#include "daemon/render/line_groups.h"

#include "daemon/names/lines.h"

struct line_groups {
    struct locations *locations;
    bool wants_lines;
    GHashTable *divided;        /* of struct division */
    struct line_group whole[2]; /* for a block that is one group */
};

/* The groups of one block. */
struct division {
    const struct dso *dso; /* part of the key, as dsos with the same content share blocks */
    const struct block *block;
    struct line_group groups[];
};

static guint hash_division(const void *pointer)
{
    const struct division *division = pointer;
    return g_direct_hash(division->dso) * 31 + g_direct_hash(division->block);
}

static gboolean divisions_equal(const void *left, const void *right)
{
    const struct division *a = left;
    const struct division *b = right;
    return a->dso == b->dso && a->block == b->block;
}

struct line_groups *line_groups_new(struct locations *locations, const struct naming *naming)
{
    struct line_groups *groups = g_new0(struct line_groups, 1);
    groups->locations = locations;
    groups->wants_lines = naming->srcline || naming->inlined;
    groups->divided = g_hash_table_new_full(hash_division, divisions_equal, g_free, NULL);
    return groups;
}

void line_groups_free(struct line_groups *groups)
{
    g_hash_table_unref(groups->divided);
    g_free(groups);
}

static struct line_group group_at(struct line_groups *groups, const struct dso *dso,
                                  const struct block *block, bool privileged, uint32_t index,
                                  uint32_t instructions)
{
    uint64_t offset = block->offset + block_instruction_start(block, index);
    return (struct line_group){
        locations_place(groups->locations, dso, offset, block->mode, privileged), instructions};
}

static struct division *divide(struct line_groups *groups, const struct dso *dso,
                               const struct block *block, bool privileged)
{
    uint8_t sizes[BLOCK_MAX_INSTRUCTIONS];
    lines_share_block(dso->image, block, sizes);
    size_t count = 0;
    for (uint32_t i = 0; i < block->instructions; i++)
        count += sizes[i] > 0;
    struct division *division =
        g_malloc0(sizeof *division + (count + 1) * sizeof(struct line_group));
    division->dso = dso;
    division->block = block;
    struct line_group *next = division->groups;
    for (uint32_t i = 0; i < block->instructions; i++) {
        if (sizes[i] > 0)
            *next++ = group_at(groups, dso, block, privileged, i, sizes[i]);
    }
    return division;
}

bool line_groups_divide(const struct line_groups *groups, const struct dso *dso)
{
    const struct image *image = dso ? dso->image : NULL;
    return groups->wants_lines && image && image->debug_info;
}

const struct line_group *line_groups_of(struct line_groups *groups, const struct dso *dso,
                                        const struct block *block, bool privileged)
{
    if (!line_groups_divide(groups, dso)) {
        groups->whole[0] = group_at(groups, dso, block, privileged, 0, block->instructions);
        return groups->whole;
    }
    struct division *division =
        g_hash_table_lookup(groups->divided, &(struct division){dso, block});
    if (!division)
        g_hash_table_add(groups->divided, division = divide(groups, dso, block, privileged));
    return division->groups;
}
