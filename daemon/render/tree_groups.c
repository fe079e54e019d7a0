#include "daemon/render/tree_groups.h"

static guint hash_text(const char *text)
{
    return text ? g_str_hash(text) : 0;
}

static guint hash_owner(const void *pointer)
{
    const struct tree_owner *owner = pointer;
    return (hash_text(owner->comm) * 31 + hash_text(owner->service)) * 31 + (guint)owner->tid +
           ((guint)owner->cpu << 22);
}

static gboolean owners_equal(const void *left, const void *right)
{
    const struct tree_owner *a = left;
    const struct tree_owner *b = right;
    return a->pid == b->pid && a->tid == b->tid && a->cpu == b->cpu &&
           g_strcmp0(a->comm, b->comm) == 0 && g_strcmp0(a->service, b->service) == 0;
}

static void free_group(void *group)
{
    call_tree_clear(&((struct tree_group *)group)->tree);
    g_free(group);
}

void tree_groups_init(struct tree_groups *groups)
{
    *groups =
        (struct tree_groups){g_ptr_array_new_with_free_func(free_group),
                             g_hash_table_new(hash_owner, owners_equal), g_string_chunk_new(256)};
}

void tree_groups_clear(struct tree_groups *groups)
{
    g_hash_table_unref(groups->set);
    g_ptr_array_unref(groups->list);
    g_string_chunk_free(groups->strings);
}

struct tree_owner tree_owner_of(const struct thread *thread, struct thread_names names,
                                enum grouping grouping)
{
    struct tree_owner owner = {NO_ID, NO_ID, NO_ID, NULL, NULL};
    if (grouping == THREADS_APART)
        owner = (struct tree_owner){thread->pid, thread->tid, thread->cpu, NULL, NULL};
    if (grouping <= THREADS_BY_SERVICE && names.service)
        owner.service = names.service->text;
    if (grouping <= THREADS_BY_COMM && names.comm)
        owner.comm = names.comm->text;
    return owner;
}

static const char *keep(struct tree_groups *groups, const char *text)
{
    return text ? g_string_chunk_insert(groups->strings, text) : NULL;
}

struct call_tree *tree_groups_find(struct tree_groups *groups, struct tree_owner owner)
{
    struct tree_group *group = g_hash_table_lookup(groups->set, &owner);
    if (group)
        return &group->tree;
    group = g_new(struct tree_group, 1);
    group->owner = (struct tree_owner){owner.pid, owner.tid, owner.cpu, keep(groups, owner.comm),
                                       keep(groups, owner.service)};
    call_tree_init(&group->tree);
    g_hash_table_insert(groups->set, &group->owner, group);
    g_ptr_array_add(groups->list, group);
    return &group->tree;
}
