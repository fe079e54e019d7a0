#include "daemon/machine/moved_text.h"

enum {
    SMALLEST_HUGE_PAGE = 2 << 20
};

/* libhugetlbfs uses files that it has already deleted. */
static bool is_plain_memory(const struct dso *dso)
{
    static const char *const patterns[] = {
        "//anon*",          "[anon:*",  "/anon_hugepage*",
        "/dev/zero*",       "/memfd:*", "*/libhugetlbfs.tmp.*",
        "/tmp/perf-*.map*",
    };
    for (size_t i = 0; !dso->build_id && !dso_has_code(dso) && i < G_N_ELEMENTS(patterns); i++) {
        if (g_pattern_match_simple(patterns[i], dso->path.text))
            return true;
    }
    return false;
}

void moved_text_set_program(struct process_space *process, const struct mapping *program)
{
    if (program && program->dso)
        dso_add_use(program->dso);
    if (process->program.dso)
        dso_drop_use(process->program.dso);
    process->program = program ? *program : (struct mapping){0};
}

/* This rules out a packed program, which really does put other code where its own was. */
static bool has_functions(const struct dso *dso)
{
    const struct image *image = dso ? dso->image : NULL;
    return image && image->functions->len > 0;
}

bool moved_text_note_mapping(struct process_space *process, const struct mapping *mapping)
{
    if (!is_plain_memory(mapping->dso)) {
        if (!process->program.dso && mapping->dso->path.text[0] == '/' &&
            mapping->anchor == ANCHOR_NONE)
            moved_text_set_program(process, mapping);
        return false;
    }
    struct moment now = {mapping->from, mapping->from, mapping->from};
    uint64_t size = mapping->end - mapping->start;
    const struct space *space = &process->space;
    struct mapped_range under = space_resolve(&space, 1, mapping->start, &now, &(int64_t){0});
    if (size == 0 || !has_functions(under.dso))
        return false;
    const struct mapping *program = &process->program;
    if (under.dso == program->dso && under.bias == program->base)
        return mapping->start >= program->start && mapping->end <= program->end;
    return (mapping->start | size) % SMALLEST_HUGE_PAGE == 0 && under.image &&
           mapped_range_holds(&under, mapping->end - 1);
}

void moved_text_resolve(const struct process_space *process, uint64_t address,
                        struct mapped_range *range)
{
    const struct mapping *program = &process->program;
    if (!has_functions(program->dso) ||
        !image_segment_at(program->dso->image, address - program->base) ||
        !is_plain_memory(range->dso))
        return;
    range->dso = program->dso;
    space_find_code(range, program, address);
}
