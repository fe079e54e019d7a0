/*
 * Adds and subtracts raw profiles, matching up their images, locations, threads and call paths. To
 * get what is new since an earlier reply, add the later reply and subtract the earlier one. One
 * thread at a time may use a merger.
 */
#pragma once

#include "client/profile/raw_profile.h"

struct profile_merger;

struct profile_merger *profile_merger_new(void);
void profile_merger_free(struct profile_merger *merger);
typedef struct profile_merger ProfileMerger;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProfileMerger, profile_merger_free)

/*
 * Each borrows the raw profile, and fails if an index in it is out of range. A thread is known by
 * its capture and IDs, and keeps the name that it had when it was first seen.
 */
bool profile_merger_add(struct profile_merger *merger, const struct raw_profile *raw,
                        GError **error);
bool profile_merger_subtract(struct profile_merger *merger, const struct raw_profile *raw,
                             GError **error);

/* Returns the sum, and frees the merger. */
struct profile *profile_merger_finish(struct profile_merger *merger);

/* The sum of an array of struct raw_profile. */
struct profile *profile_merge_all(const GPtrArray *raw_profiles, GError **error);

/*
 * The same sum, for a reader that needs only one thread's tree at a time. That takes far less
 * memory, which makes it quicker too. A walk borrows the raw profiles.
 */
struct thread_walk;

struct thread_walk *thread_walk_new(const GPtrArray *raw_profiles, GError **error);
void thread_walk_free(struct thread_walk *walk);
typedef struct thread_walk ThreadWalk;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ThreadWalk, thread_walk_free)

/* It has all images, locations and threads, but only the counts of the thread last loaded. */
const struct profile *thread_walk_profile(const struct thread_walk *walk);
bool thread_walk_load(struct thread_walk *walk, int32_t thread, GError **error);
