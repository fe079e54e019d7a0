/*
 * Writes threads' counts as a Profile of the interface file: a call tree for each thread, in
 * columns, and then the edges and the tables that the trees refer to.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"
#include "daemon/replay/graph/label_filter.h"

/* What is wanted beyond the tree of contexts. */
struct profile_parts {
    bool blocks;
    bool edges;
};

struct profile_options {
    struct naming naming;
    struct profile_parts parts;
    size_t max_size; /* text that comes out longer than this has things left out */
};

/* Whose profile it is. */
struct profile_head {
    const char *capture;
    uint64_t capture_id;
    const struct json_t *labels;
};

struct profile_writer;

/* Begins a Profile in `json`, under the key. It borrows `json` and the options. */
struct profile_writer *profile_writer_new(struct json_writer *json, const char *key,
                                          const struct profile_head *head,
                                          const struct profile_options *options,
                                          struct links *links, const struct filter *filter);

/*
 * Adds a thread's call tree. The profile must have been copied with the options' parts, and been
 * through thread_profile_select(). If none of its nodes is shown, only its edges are added.
 */
void profile_writer_add(struct profile_writer *writer, const struct thread *thread,
                        struct thread_names names, struct thread_profile *profile);

/* Ends the Profile, and frees the writer. */
void profile_writer_finish(struct profile_writer *writer);
