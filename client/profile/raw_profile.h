/*
 * One capture's profile as the daemon sent it: the protocol's type Profile, read into structs. Its
 * parts refer to each other by indices, which nothing has checked yet. merger.h checks them as it
 * turns raw profiles into a struct profile.
 *
 * A member that was absent or null is -1, NULL or PROFILE_NO_ADDRESS. A raw profile owns all that
 * it points to. Any thread may read one.
 */
#pragma once

#include "client/profile/profile.h"
#include "client/rpc/reply.h"

/* A thread's tree is a table, with these lists of numbers as its columns. */
enum raw_column_name {
    COLUMN_PARENTS,
    COLUMN_FUNCTIONS,
    COLUMN_SITES,
    COLUMN_CALLS,
    COLUMN_INSTRUCTIONS,
    COLUMN_UNROOTED,
    COLUMN_BLOCK_NODES,
    COLUMN_BLOCK_LOCATIONS,
    COLUMN_BLOCK_INSTRUCTIONS,
    COLUMN_NANOSECONDS,
    COLUMN_HIDDEN_PARENTS,
    COLUMN_HIDDEN_NODES,
    COLUMN_HIDDEN_INSTRUCTIONS,
    COLUMN_HIDDEN_NANOSECONDS,
    COLUMN_COUNT,
};

struct raw_column {
    const int64_t *values; /* NULL if the column is absent, or has not been read */
    size_t count;
    struct json_span unread; /* see raw_profiles_within_reply() */
};

struct raw_tree {
    int64_t pid;
    int64_t tid;
    int64_t cpu;
    const char *comm;
    const char *service;
    struct raw_column columns[COLUMN_COUNT];
};

struct raw_inlined {
    const char *sym;
    const char *srcline;
    int64_t names;
};

struct raw_location {
    int64_t image;
    uint64_t address;
    uint64_t start;
    const char *sym;
    const char *srcline;
    int64_t names;
    const struct raw_inlined *inlined;
    size_t inlined_count;
};

/* A location of which nothing is known. */
#define RAW_LOCATION_UNKNOWN                                                                       \
    ((struct raw_location){                                                                        \
        .image = -1, .address = PROFILE_NO_ADDRESS, .start = PROFILE_NO_ADDRESS, .names = -1})

struct raw_range {
    uint64_t first;
    uint64_t last;
    int64_t instructions;
    int64_t count;
    int64_t taken;
    bool is_landing_pad;
};

struct raw_branch {
    uint64_t from;
    uint64_t to;
    int64_t count;
    bool is_call;
    bool is_return;
};

struct raw_edges {
    int64_t image;
    const struct raw_range *ranges;
    size_t range_count;
    const struct raw_branch *branches;
    size_t branch_count;
};

struct raw_label {
    const char *key;
    const char *value;
};

struct raw_profile {
    const char *capture;
    int64_t id;
    const struct raw_label *labels;
    const struct profile_image *images;
    const struct raw_location *locations;
    const struct profile_names *names;
    struct raw_tree *trees;
    const struct raw_edges *edges;
    size_t label_count;
    size_t image_count;
    size_t location_count;
    size_t names_count;
    size_t tree_count;
    size_t edges_count;
    /* Both are false unless time was asked for, and something ran. */
    bool is_timed;
    bool is_untimed;

    GStringChunk *strings;
    GPtrArray *allocations;
};

/*
 * Reads a text that holds only a Profile, or returns NULL if that is malformed. A column may also
 * be a string of its numbers, as it is in the forwarder's state.
 */
struct raw_profile *raw_profile_new(struct json_span text);

void raw_profile_free(struct raw_profile *profile);
typedef struct raw_profile RawProfile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RawProfile, raw_profile_free)

/* Makes a column absent from all of its trees. */
void raw_profile_drop_column(struct raw_profile *profile, enum raw_column_name name);

static inline int64_t raw_column_at(struct raw_column column, size_t index, int64_t fallback)
{
    return index < column.count ? column.values[index] : fallback;
}

/* A new array of struct raw_profile, which owns them, from a reply to GetProfile or GetChanges. */
GPtrArray *raw_profiles_from_reply(const struct reply *reply, GError **error);

/*
 * The same, but the columns stay in the reply's text, which must outlive the profiles. They are
 * most of a large reply, and merger.h then reads them one tree at a time.
 */
GPtrArray *raw_profiles_within_reply(const struct reply *reply, GError **error);

/* A tree's columns, all read. It borrows those that the tree had read already. */
struct raw_columns {
    struct raw_column list[COLUMN_COUNT];
    int64_t *owned[COLUMN_COUNT];
};

/* False if a column is malformed. The caller clears them in either case. */
bool raw_columns_read(struct raw_columns *columns, const struct raw_tree *tree);
void raw_columns_clear(struct raw_columns *columns);
typedef struct raw_columns RawColumns;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RawColumns, raw_columns_clear)
