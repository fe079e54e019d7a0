/*
 * A profile as people see it: one tree of named functions. A profile keeps each thread and each
 * call site apart. Here the calls from all sites in a caller are one node, inlined functions are
 * nodes of their own, and the flags say which threads and functions are merged.
 *
 * A tree borrows its profile and does not change, so any thread may read it.
 */
#pragma once

#include "client/profile/profile.h"

enum tree_flag {
    TREE_BY_COMM = 1 << 0,       /* a root for each thread name; else threads are merged */
    TREE_BY_THREAD = 1 << 1,     /* or a root for each thread, named as "comm pid/tid" */
    TREE_BY_NAME = 1 << 2,       /* merge functions of the same name, even in different files */
    TREE_FILES_APART = 1 << 3,   /* with TREE_BY_NAME: merge them only within a file */
    TREE_HOTTEST_FIRST = 1 << 4, /* else siblings are in the order of their names */
    TREE_BY_TIME = 1 << 5,       /* count nanoseconds, not instructions */
    TREE_OF_FLAT_SUM = 1 << 6,   /* what the profile hides is also in its other nodes */
};

enum tree_kind {
    TREE_USER,
    TREE_KERNEL,
    TREE_INLINED, /* only if the daemon was asked for inlined functions */
    TREE_THREAD,
};

/*
 * Unless TREE_BY_NAME is set, an overload's name includes its parameters, and code with no symbol
 * is named after the indirect function that it implements, if any.
 */
struct tree_function {
    const char *name;
    int64_t id; /* these two separate functions of the same name */
    const char *overload;
    enum tree_kind kind;
    bool has_namesake; /* another function in its file has this name */
    struct profile_names names;
    const char *sym; /* these three may be NULL */
    const char *dso;
    const struct profile_thread *thread; /* for a root under TREE_BY_THREAD */
    uint64_t start;                      /* or PROFILE_NO_ADDRESS */
};

struct tree_node {
    int32_t parent; /* or -1 */
    int32_t function;
    int32_t depth; /* 0 for a root */
    int32_t end;   /* the index after its last descendant: its next sibling, if it has one */
    int64_t calls;
    int64_t self; /* these two are in the tree's unit */
    int64_t total;
};

struct function_tree {
    struct tree_function *functions;
    struct tree_node *nodes; /* in preorder; the depth can be many thousands, so do not recurse */
    int32_t function_count;
    int32_t node_count;
    int32_t max_depth;
    int64_t total;
    const char *unit; /* "instructions" or "nanoseconds" */
    int64_t *hidden;  /* by node: how many the daemon left out below it; or NULL */
    GStringChunk *strings;
};

struct function_tree *function_tree_new(const struct profile *profile, unsigned flags);
/*
 * The same, but it also sets places[i] to the tree node that includes the profile's node i, or to
 * -1.
 */
struct function_tree *function_tree_new_with_places(const struct profile *profile, unsigned flags,
                                                    int32_t *places);

void function_tree_free(struct function_tree *tree);
typedef struct function_tree FunctionTree;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FunctionTree, function_tree_free)

static inline double function_tree_percent(const struct function_tree *tree, int64_t count)
{
    return tree->total > 0 ? 100.0 * (double)count / (double)tree->total : 0;
}

/* How many nodes there are from this one down, with those that the daemon left out. */
int64_t function_tree_count_subtree(const struct function_tree *tree, int32_t node);

/*
 * Whether its next sibling has the same name and total. Their order is then that in which their
 * functions first come in the profile, which a sum over threads or sites does not tell.
 */
bool function_tree_ties_with_next(const struct function_tree *tree, int32_t node);

/*
 * The tree turned upside down: a root for each function of this name, with its callers below it, to
 * at most max_depth. Under recursion an instruction counts once, for the innermost call. Any alias
 * or spelling of the name will do. The result borrows the tree.
 */
struct function_tree *function_tree_callers(const struct function_tree *tree, const char *name,
                                            int32_t max_depth);

/* One function's counts over a range of nodes. `total` does not count a recursive call twice. */
struct tree_row {
    int32_t function;
    int64_t calls;
    int64_t self;
    int64_t total;
};

/*
 * Returns a new array of struct tree_row for the nodes [first, end), which must be whole subtrees.
 * It is sorted by `self`, highest first. Roots that stand for threads get no row.
 */
GArray *function_tree_flatten(const struct function_tree *tree, int32_t first, int32_t end);
