/*
 * Writes threads' counts as a Profile of the interface file: a call tree for each thread or for
 * each group of threads, and then the edges and the tables that the trees refer to.
 */
#pragma once

#include "daemon/render/summaries.h"
#include "daemon/render/tree_groups.h"
#include "daemon/replay/graph/label_filter.h"

/* These two are as in the interface file. */
struct profile_parts {
    bool blocks;
    bool edges;
    bool lines;
    bool time;
};

struct profile_sum {
    bool is_wanted;
    enum grouping threads;
    bool captures;
    bool sites;
    bool flat;
    uint32_t min_ppm;
    enum weight weight;
};

#define PROFILE_WHOLE_PPM 1000000

static inline bool profile_parts_count_places(struct profile_parts parts)
{
    return parts.blocks || parts.lines;
}

static inline bool profile_parts_need_links(struct profile_parts parts)
{
    return profile_parts_count_places(parts) || parts.edges;
}

/* Whether it leaves contexts out: see summaries.h. */
static inline bool profile_sum_is_summary(const struct profile_sum *sum)
{
    return sum->flat || sum->min_ppm > 0;
}

struct profile_options {
    struct naming naming;
    struct profile_parts parts;
    struct profile_sum sum;
    size_t max_size; /* text that comes out longer than this has things left out */
};

/* Whose profile it is. */
struct profile_head {
    const char *capture;
    uint64_t capture_id;
    const struct json_t *labels;
};

struct profile_writer;

/* Begins a Profile in `json`, under the key. It borrows `json`, the options and the filter. */
struct profile_writer *profile_writer_new(struct json_writer *json, const char *key,
                                          const struct profile_head *head,
                                          const struct profile_options *options,
                                          struct links *links, const struct filter *filter);

/*
 * Adds a thread's counts, and may change the profile. That must have been copied with its links if
 * the options' parts need them.
 */
void profile_writer_add(struct profile_writer *writer, const struct thread *thread,
                        struct thread_names names, struct thread_profile *profile);

/*
 * For a sum over captures, in an array. Ends the Profile with no trees, and begins that of another
 * capture, which takes over the sums. The code of all captures must stay until the writer is freed.
 */
void profile_writer_go_on(struct profile_writer *writer, const struct profile_head *head,
                          struct links *links);

/* Ends the Profile, and frees the writer. */
void profile_writer_finish(struct profile_writer *writer);
