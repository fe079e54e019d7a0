#include "daemon/machine/kernel_spaces.h"

void kernel_spaces_init(struct kernel_spaces *spaces, struct usage *usage)
{
    *spaces = (struct kernel_spaces){
        .usage = usage,
        .by_cpu = g_array_new(false, true, sizeof(struct space)),
        .global.is_global = true,
    };
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        spaces->domains[i].is_global = true;
}

void kernel_spaces_clear(struct kernel_spaces *spaces)
{
    space_clear(&spaces->global);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        space_clear(&spaces->domains[i]);
    for (guint i = 0; i < spaces->by_cpu->len; i++)
        space_clear(&g_array_index(spaces->by_cpu, struct space, i));
    g_array_unref(spaces->by_cpu);
}

void kernel_spaces_map(struct kernel_spaces *spaces, int32_t cpu, int domain,
                       const struct mapping *mapping)
{
    struct space *space = domain == NO_DOMAIN ? &spaces->global : &spaces->domains[domain];
    if (cpu != NO_ID) {
        if ((guint)cpu >= spaces->by_cpu->len)
            g_array_set_size(spaces->by_cpu, (guint)cpu + 1);
        space = &g_array_index(spaces->by_cpu, struct space, cpu);
    }
    usage_map(spaces->usage, space, mapping);
}

void kernel_spaces_forget(struct kernel_spaces *spaces, int64_t position)
{
    usage_forget_in_space(spaces->usage, &spaces->global, position);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        usage_forget_in_space(spaces->usage, &spaces->domains[i], position);
    for (guint i = 0; i < spaces->by_cpu->len; i++)
        usage_forget_in_space(spaces->usage, &g_array_index(spaces->by_cpu, struct space, i),
                              position);
}

int kernel_spaces_choose_domain(const struct kernel_spaces *spaces, int domain)
{
    for (int i = MACHINE_DOMAINS - 1; domain == NO_DOMAIN && i >= 0; i--) {
        if (spaces->domains[i].mappings)
            return i;
    }
    return domain;
}

struct mapped_range kernel_spaces_resolve(const struct kernel_spaces *spaces,
                                          const struct process_space *process, int32_t cpu,
                                          int domain, uint64_t address, const struct moment *moment,
                                          int64_t *changes)
{
    static const struct space empty;
    domain = kernel_spaces_choose_domain(spaces, domain);
    const struct space *layers[] = {
        process ? &process->space : &empty,
        (guint)cpu < spaces->by_cpu->len ? &g_array_index(spaces->by_cpu, struct space, cpu)
                                         : &empty,
        (unsigned)domain < MACHINE_DOMAINS ? &spaces->domains[domain] : &empty,
        &spaces->global,
    };
    struct mapped_range range =
        space_resolve(layers, G_N_ELEMENTS(layers), address, moment, changes);
    if (process && range.dso && !range.image)
        moved_text_resolve(process, address, &range);
    if (range.dso)
        dso_note_reached(range.dso);
    return range;
}
