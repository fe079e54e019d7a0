/*
 * A copy of one thread's counts, for a query. Copying needs no names, so it is all that is done
 * under the thread's lock. Filtering and naming, which may wait for helper processes, come after.
 *
 * It holds a small entry for each context, and entries for blocks and branches only if the query
 * asks for those. It points to the machine's dsos and blocks, and must not outlive them.
 */
#pragma once

#include "daemon/replay/sink/filter.h"

#define NO_OFFSET UINT64_MAX

/* What is wanted beyond the tree of contexts. */
struct profile_parts {
    bool blocks;
    bool edges;
};

/* A calling context. */
struct counted_node {
    const struct dso *dso;           /* or NULL */
    const struct function *function; /* NULL if its bounds are not known */
    uint64_t site;                   /* of its call, in the parent's dso; or NO_OFFSET */
    uint64_t calls;
    uint64_t instructions; /* its own, without its callees' */
    uint32_t parent;       /* an index */
    uint8_t mode;
    bool privileged;
    bool is_unrooted; /* it hangs from the root only because its callers are not known */
    bool is_shown;    /* set by thread_profile_select(): it, or something below it, has counts */
};

/* A block in one context. */
struct counted_block {
    const struct block *block;
    uint64_t count;
    uint64_t taken; /* how often its branch was taken */
    uint32_t node;
};

/* A taken branch in one context. Direct jumps within a function are only in the blocks' counts. */
struct counted_branch {
    const struct block *block; /* the block that the branch ends */
    uint64_t target; /* an offset in the same dso; NO_OFFSET if it leaves the dso or trace */
    uint64_t count;
    uint32_t node;
};

struct thread_profile {
    /* The first is the root, which stands for no function. Parents come before their children. */
    struct counted_node *nodes;
    struct counted_block *blocks;    /* for blocks or edges */
    struct counted_branch *branches; /* for edges */
    uint32_t node_count;
    uint32_t block_count;
    uint32_t branch_count;
};

/* For this folder: a profile with all its nodes unset, and room for the parts that are wanted. */
struct thread_profile *thread_profile_new(struct profile_parts parts, uint32_t nodes,
                                          uint32_t blocks, uint32_t branches);
void thread_profile_free(struct thread_profile *profile);

/* For this folder: these keep what has a count and is wanted. A block adds to its node's count. */
static inline void thread_profile_add_block(struct thread_profile *profile, flow_word word,
                                            uint32_t node, uint64_t not_taken, uint64_t taken)
{
    uint64_t count = not_taken + taken;
    profile->nodes[node].instructions += count * flow_word_instructions(word);
    if (profile->blocks && count > 0)
        profile->blocks[profile->block_count++] =
            (struct counted_block){flow_block(word), count, taken, node};
}

static inline void thread_profile_add_branch(struct thread_profile *profile,
                                             struct counted_branch branch)
{
    if (profile->branches && branch.count > 0)
        profile->branches[profile->branch_count++] = branch;
}

/*
 * Drops the counts of the functions that the filter does not take, and sets `is_shown`. A filter of
 * symbols may wait for a helper process, so hold no lock.
 */
void thread_profile_select(struct thread_profile *profile, const struct filter *filter);
