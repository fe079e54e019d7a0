/*
 * What a compiler needs to know about one binary: how often each range of instructions was
 * executed, and how often each branch was taken. The counts are summed over captures, and the
 * addresses are as linked. One thread at a time may use them.
 */
#pragma once

#include "client/profile/profile.h"

/*
 * The instructions from first to last, both included. They were executed `count` times, and `fell`
 * of those went on to the next instruction without a branch.
 */
struct edge_range {
    uint64_t first;
    uint64_t last;
    int64_t is_after_return; /* set by joining; 64 bits, because a key must have no padding */
    int64_t count;
    int64_t fell;
    bool is_landing_pad;
};

struct edge_branch {
    uint64_t from; /* PROFILE_NO_ADDRESS only after feedback_edges_add_entries() */
    uint64_t to;   /* PROFILE_NO_ADDRESS if it left the binary or the trace */
    int64_t count;
    bool is_call;
    bool is_return;
};

/* The arrays are sorted by address. */
struct feedback_edges {
    struct profile *profile;
    const struct profile_image *image;
    GArray *ranges;
    GArray *branches;
    int64_t instructions;
};

/* `raw_profiles` is an array of struct raw_profile. Fails unless exactly one binary has edges. */
struct feedback_edges *feedback_edges_new(const GPtrArray *raw_profiles, const char *why_none,
                                          GError **error);
void feedback_edges_free(struct feedback_edges *edges);
typedef struct feedback_edges FeedbackEdges;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FeedbackEdges, feedback_edges_free)

/*
 * Adds a branch for the calls to the binary's functions that came from outside it, as with a
 * callback.
 */
void feedback_edges_add_entries(struct feedback_edges *edges);

/*
 * Joins each range that fell through to the range that starts after it, as far as the counts allow,
 * so that ranges go from one taken branch to the next. Executions that began at a call's return get
 * separate ranges. No instruction's count changes.
 */
void feedback_edges_join_ranges(struct feedback_edges *edges);

/* Turns link addresses into offsets in the file. */
void feedback_edges_use_file_offsets(struct feedback_edges *edges);
