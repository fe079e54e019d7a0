/*
 * A profile: exact counts of instructions, calls and time by call path, for any number of threads
 * and captures. merger.h makes one from what the daemon sends, and all reports and exports of
 * counts start from it.
 *
 * It is a few flat arrays whose elements refer to each other by index. An index or an ID is -1, and
 * a string is NULL, for what is not known. The order of everything depends on the content alone, so
 * the same trace always gives the same output. A profile owns all that it points to, and any thread
 * may read it.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/frame_names.h"

#define PROFILE_NO_ADDRESS UINT64_MAX

/* The sym of the made-up root function of stacks whose outer frames are not known. */
#define PROFILE_UNKNOWN_CALLERS FRAME_NAME_UNKNOWN_CALLERS

struct profile_segment {
    uint64_t offset;
    uint64_t size;
    uint64_t address;
};

struct profile_image {
    const char *path;
    const char *build_id;
    bool kernel;
    const struct profile_segment *segments;
    size_t segment_count;
};

/* A function's other names, besides its sym. */
struct profile_names {
    const char *signature; /* with its parameters */
    const char *const *aliases;
    size_t alias_count;
};

struct profile_inlined {
    const char *sym;
    const char *srcline;
    struct profile_names names;
};

/* Addresses are as linked, or else PROFILE_NO_ADDRESS. */
struct profile_location {
    int64_t image;
    uint64_t address;
    uint64_t start;
    const char *sym;
    const char *srcline;
    /*
     * Never NULL. It is sym, or else a name such as "libc.so.6+0x2a0", "[libc.so.6]" or
     * "[unknown]".
     */
    const char *name;
    const struct profile_inlined *inlined; /* innermost first */
    size_t inlined_count;
    struct profile_names names; /* only where a function starts */
};

struct profile_thread {
    const char *capture;
    int64_t capture_id;
    int64_t pid;
    int64_t tid;
    int64_t cpu;
    int64_t reuse; /* tells apart threads that had the same IDs but different names */
    const char *comm;
    const char *service;       /* its container or systemd unit */
    const char *const *labels; /* the capture's: key, value, key, value and so on, then NULL */
};

/* Counts are negative only where more was subtracted than added. */
struct profile_node {
    int32_t parent;
    int32_t thread;
    int32_t function; /* a location, never -1 */
    int32_t site;     /* a location */
    int64_t calls;
    int64_t instructions;
    int64_t nanoseconds; /* only if the daemon was asked for time */
};

/* The share of a node's instructions that ran at one location. */
struct profile_block {
    int32_t node;
    int32_t location;
    int64_t instructions;
};

/* What ran below a node, in nodes that the daemon was asked to leave out. */
struct profile_hidden {
    int32_t node; /* -1 for the top of the thread's tree */
    int32_t thread;
    int64_t nodes;
    int64_t instructions;
    int64_t nanoseconds;
};

struct profile {
    struct profile_image *images;
    struct profile_location *locations;
    struct profile_thread *threads;
    struct profile_node *nodes;   /* by thread, in preorder; without subtrees that count nothing */
    struct profile_block *blocks; /* by node; only if the daemon was asked for them */
    struct profile_hidden *hidden;
    int32_t image_count;
    int32_t location_count;
    int32_t thread_count;
    int32_t node_count;
    int32_t block_count;
    int32_t hidden_count;
    int64_t instructions; /* these two are the nodes' sums */
    int64_t nanoseconds;
    GStringChunk *strings; /* equal strings have equal addresses */
    GPtrArray *allocations;
};

void profile_free(struct profile *profile);
typedef struct profile Profile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Profile, profile_free)

/*
 * Time is not kept by block, so a node's is spread evenly over its instructions. This is the time
 * of the first so many, which makes differences of it add up exactly.
 */
int64_t profile_time_until(const struct profile_node *node, int64_t instructions);

/* The part of a path after its last slash. */
const char *profile_base_name(const char *path);

/*
 * The name for a function that has no symbol, for the caller to free. `path` may be NULL, and
 * `start` may be PROFILE_NO_ADDRESS.
 */
char *profile_name_for_unnamed(const char *path, uint64_t start);

/* The ELF segment that holds an address as linked, or NULL. */
const struct profile_segment *profile_segment_at(const struct profile_image *image,
                                                 uint64_t address);
