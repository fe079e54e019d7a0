/* The call trees of a profile that is summed: one for each group of threads. */
#pragma once

#include "daemon/machine/thread.h"
#include "daemon/render/call_tree.h"

/* As `threads` of ProfileSum, in the interface file. */
enum grouping {
    THREADS_APART,
    THREADS_BY_SERVICE,
    THREADS_BY_COMM,
    THREADS_TOGETHER,
};

/* Whose tree it is. What its threads need not have in common is NO_ID or NULL. */
struct tree_owner {
    int32_t pid;
    int32_t tid;
    int32_t cpu;
    const char *comm;
    const char *service;
};

struct tree_group {
    struct tree_owner owner;
    struct call_tree tree;
};

struct tree_groups {
    GPtrArray *list; /* of struct tree_group, in the order of their first threads */

    /* The rest is private. */
    GHashTable *set;
    GStringChunk *strings;
};

void tree_groups_init(struct tree_groups *groups);
void tree_groups_clear(struct tree_groups *groups);

/* It borrows the names. */
struct tree_owner tree_owner_of(const struct thread *thread, struct thread_names names,
                                enum grouping grouping);

/* Finds the owner's tree, or adds an empty one. */
struct call_tree *tree_groups_find(struct tree_groups *groups, struct tree_owner owner);
