#include "daemon/replay/graph/line_groups.h"

#include "daemon/names/lines.h"
#include "daemon/replay/graph/cell_table.h"

struct line_groups {
    struct locations *locations;
    GHashTable *divided; /* of struct division */
    struct line_group whole[2];
};

struct division {
    const struct dso *dso; /* files with the same content have the same blocks */
    const struct block *block;
    struct line_group line_groups[];
};

static guint hash_division(const void *pointer)
{
    const struct division *division = pointer;
    return cell_table_hash(
        (struct cell_table_key){(void *)division->dso, (uintptr_t)division->block});
}

static gboolean divisions_equal(const void *left, const void *right)
{
    const struct division *a = left;
    const struct division *b = right;
    return a->dso == b->dso && a->block == b->block;
}

struct line_groups *line_groups_new(struct locations *locations)
{
    struct line_groups *line_groups = g_new0(struct line_groups, 1);
    line_groups->locations = locations;
    line_groups->divided = g_hash_table_new_full(hash_division, divisions_equal, g_free, NULL);
    return line_groups;
}

void line_groups_free(struct line_groups *line_groups)
{
    g_hash_table_unref(line_groups->divided);
    g_free(line_groups);
}

static struct line_group group_at(struct line_groups *line_groups, const struct flow_code *code,
                                  const struct block *block, uint32_t index, uint32_t instructions)
{
    uint64_t offset = block->offset + block_instruction_start(block, index);
    return (struct line_group){
        locations_place(line_groups->locations, code->dso, offset, block->mode, code->privileged),
        instructions};
}

static struct division *divide(struct line_groups *line_groups, const struct flow_code *code,
                               const struct block *block)
{
    uint8_t sizes[BLOCK_MAX_INSTRUCTIONS];
    lines_share_block(code->dso->image, block, sizes);
    size_t count = 0;
    for (uint32_t i = 0; i < block->instructions; i++)
        count += sizes[i] > 0;
    struct division *division =
        g_malloc0(sizeof *division + (count + 1) * sizeof(struct line_group));
    division->dso = code->dso;
    division->block = block;
    struct line_group *next = division->line_groups;
    for (uint32_t i = 0; i < block->instructions; i++) {
        if (sizes[i] > 0)
            *next++ = group_at(line_groups, code, block, i, sizes[i]);
    }
    return division;
}

const struct line_group *line_groups_of(struct line_groups *line_groups,
                                        const struct flow_code *code, const struct block *block)
{
    const struct naming *naming = line_groups->locations->naming;
    const struct image *image = code->dso ? code->dso->image : NULL;
    if (!(naming->srcline || naming->inlined) || !image || !image->debug_info) {
        line_groups->whole[0] = group_at(line_groups, code, block, 0, block->instructions);
        return line_groups->whole;
    }
    struct division *division =
        g_hash_table_lookup(line_groups->divided, &(struct division){code->dso, block});
    if (!division)
        g_hash_table_add(line_groups->divided, division = divide(line_groups, code, block));
    return division->line_groups;
}
