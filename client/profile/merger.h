/*
 * Adds and subtracts the daemon's profiles. What is new since an earlier reply is the later one
 * added and the earlier one subtracted. One thread.
 */
#pragma once

#include <jansson.h>

#include "client/profile/profile.h"

struct profile_merger;

struct profile_merger *profile_merger_new(void);
void profile_merger_free(struct profile_merger *merger);
typedef struct profile_merger ProfileMerger;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProfileMerger, profile_merger_free)

/*
 * Each borrows one Profile of the protocol, and fails if it is malformed. A thread is known by its
 * capture and IDs, and keeps the name that it had when it was first seen.
 */
bool profile_merger_add(struct profile_merger *merger, const json_t *profile, GError **error);
bool profile_merger_subtract(struct profile_merger *merger, const json_t *profile, GError **error);

/* Frees the builder. */
struct profile *profile_merger_finish(struct profile_merger *merger);

/* The sum of an array of the protocol's Profiles, such as GetProfile's "profiles". */
struct profile *profile_from_json(const json_t *profiles, GError **error);

/* A hexadecimal member of an object in a Profile; or PROFILE_NO_ADDRESS. */
uint64_t profile_address_of(const json_t *object, const char *key);
