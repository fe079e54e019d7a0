#include "daemon/machine/copy.h"

#include "daemon/machine/dated_array.h"
#include "daemon/machine/kernel_spaces.h"
#include "daemon/machine/pokes.h"

static void free_array(GArray **array)
{
    g_clear_pointer(array, g_array_unref);
}

static void clear_space(struct space_copy *space)
{
    ARRAY_FOR_EACH(struct mapping_copy, mapping, space->mappings)
        g_bytes_unref(mapping->poke);
    free_array(&space->mappings);
}

void machine_copy_clear(struct machine_copy *copy)
{
    ARRAY_FOR_EACH(struct process_copy, process, copy->processes)
        clear_space(&process->space);
    ARRAY_FOR_EACH(struct thread_copy, thread, copy->threads) {
        free_array(&thread->names);
        free_array(&thread->visits);
        free_array(&thread->untraced);
    }
    ARRAY_FOR_EACH(struct cpu_copy, cpu, copy->cpus) {
        free_array(&cpu->turns);
        free_array(&cpu->idle_untraced);
    }
    ARRAY_FOR_EACH(struct space_copy, space, copy->cpu_spaces)
        clear_space(space);
    ARRAY_FOR_EACH(struct space_copy, space, copy->domain_spaces)
        clear_space(space);
    clear_space(&copy->global);
    GArray **lists[] = {&copy->processes,       &copy->threads,    &copy->cpus,
                        &copy->anyone_untraced, &copy->cpu_spaces, &copy->domain_spaces};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        free_array(lists[i]);
}

static bool is_in_order(GArray *dated)
{
    size_t size = dated ? g_array_get_element_size(dated) : 0;
    for (size_t i = 1; i < array_length(dated); i++) {
        if (*(const int64_t *)(dated->data + i * size) <
            *(const int64_t *)(dated->data + (i - 1) * size))
            return false;
    }
    return true;
}

static bool is_space_valid(const struct space_copy *space)
{
    ARRAY_FOR_EACH(const struct mapping_copy, copy, space->mappings) {
        const struct mapping *mapping = &copy->mapping;
        if (!mapping->dso || mapping->start >= mapping->end || mapping->from >= mapping->until ||
            (copy->poke && !mapping->is_poke))
            return false;
    }
    return true;
}

/* `number` is an index plus one. */
static const struct thread_copy *thread_at(const struct machine_copy *copy, uint32_t number)
{
    return &g_array_index(copy->threads, struct thread_copy, number - 1);
}

/* A thread with no process is known only from trace, so it has no parent, child or exit. */
static bool is_thread_valid(const struct machine_copy *copy, const struct thread_copy *thread)
{
    if (thread->parent > copy->threads->len || thread->process > array_length(copy->processes) ||
        !is_in_order(thread->names) || !is_in_order(thread->visits) ||
        !is_in_order(thread->untraced))
        return false;
    if (thread->process == 0)
        return thread->parent == 0 && thread->exit_position == POSITION_NEVER;
    return thread->pid > 0 && thread->tid > 0 &&
           (thread->parent == 0 || thread_at(copy, thread->parent)->process > 0);
}

static bool is_any_own_ancestor(const struct machine_copy *copy)
{
    guint count = array_length(copy->threads);
    g_autofree uint32_t *first_met_from = g_new0(uint32_t, count + 1);
    for (uint32_t start = 1; start <= count; start++) {
        uint32_t at = start;
        for (; at > 0 && first_met_from[at] == 0; at = thread_at(copy, at)->parent)
            first_met_from[at] = start;
        if (first_met_from[at] == start)
            return true;
    }
    return false;
}

bool machine_copy_is_valid(const struct machine_copy *copy)
{
    bool is_valid = is_in_order(copy->anyone_untraced) && is_space_valid(&copy->global) &&
                    array_length(copy->domain_spaces) == MACHINE_DOMAINS;
    ARRAY_FOR_EACH(const struct process_copy, process, copy->processes)
        is_valid &= is_space_valid(&process->space);
    ARRAY_FOR_EACH(const struct thread_copy, thread, copy->threads)
        is_valid &= is_thread_valid(copy, thread);
    ARRAY_FOR_EACH(const struct cpu_copy, cpu, copy->cpus)
        is_valid &= is_in_order(cpu->turns) && is_in_order(cpu->idle_untraced);
    ARRAY_FOR_EACH(const struct space_copy, space, copy->cpu_spaces)
        is_valid &= is_space_valid(space);
    ARRAY_FOR_EACH(const struct space_copy, space, copy->domain_spaces)
        is_valid &= is_space_valid(space);
    return is_valid && !is_any_own_ancestor(copy);
}

static void copy_mapping(struct mapping_search *search, struct mapping_node *node)
{
    struct mapping_copy copy = {.mapping = node->mapping};
    const struct image *patch = g_steal_pointer(&copy.mapping.patch);
    if (patch) {
        const struct segment *code = &g_array_index(patch->segments, struct segment, 0);
        copy.poke_offset = code->offset;
        copy.poke = g_bytes_new(code->bytes, code->size);
    }
    ARRAY_ADD(&((struct space_copy *)search->user_data)->mappings, &copy);
}

struct space_copy space_copy_of(const struct space *space, struct copied_span span)
{
    struct space_copy copy = {0};
    int64_t from = MIN(span.from, POSITION_NEVER - 1);
    mapping_tree_search(
        space->mappings,
        &(struct mapping_search){0, UINT64_MAX, span.until, from - 1, 0, copy_mapping, &copy});
    return copy;
}

void space_copy_restore(const struct space_copy *copy, struct space *space, struct pokes *pokes)
{
    g_autoptr(GArray) mappings = g_array_new(false, false, sizeof(struct mapping));
    ARRAY_FOR_EACH(const struct mapping_copy, own, copy->mappings) {
        struct mapping mapping = own->mapping;
        if (own->poke)
            mapping.patch =
                pokes_patch_for(pokes, mapping.dso, own->poke_offset,
                                g_bytes_get_data(own->poke, NULL), g_bytes_get_size(own->poke));
        g_array_append_val(mappings, mapping);
    }
    space_fill(space, (const void *)mappings->data, mappings->len);
    usage_count_space(pokes->usage, space, 0);
}

static void add_copy(GArray **copies, const struct space *space, struct copied_span span)
{
    struct space_copy copy = space_copy_of(space, span);
    ARRAY_ADD(copies, &copy);
}

void kernel_spaces_copy(const struct kernel_spaces *spaces, struct copied_span span,
                        struct machine_copy *copy)
{
    copy->global = space_copy_of(&spaces->global, span);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        add_copy(&copy->domain_spaces, &spaces->domains[i], span);
    ARRAY_FOR_EACH(const struct space, space, spaces->by_cpu)
        add_copy(&copy->cpu_spaces, space, span);
}

void kernel_spaces_restore(struct kernel_spaces *spaces, const struct machine_copy *copy,
                           struct pokes *pokes)
{
    space_copy_restore(&copy->global, &spaces->global, pokes);
    for (int i = 0; i < MACHINE_DOMAINS; i++)
        space_copy_restore(&g_array_index(copy->domain_spaces, struct space_copy, i),
                           &spaces->domains[i], pokes);
    g_array_set_size(spaces->by_cpu, array_length(copy->cpu_spaces));
    for (guint i = 0; i < spaces->by_cpu->len; i++)
        space_copy_restore(&g_array_index(copy->cpu_spaces, struct space_copy, i),
                           &g_array_index(spaces->by_cpu, struct space, i), pokes);
}

GArray *dated_array_copy(GArray *array, struct copied_span span, guint before)
{
    if (array_length(array) == 0)
        return NULL;
    guint first = MAX(dated_array_count_to(array, span.from), before) - before;
    guint end = MIN(dated_array_count_to(array, span.until) + 1, array->len);
    size_t size = g_array_get_element_size(array);
    GArray *copy = NULL;
    array_add_all(&copy, array->data + first * size, MAX(end, first) - first, size);
    return copy;
}
