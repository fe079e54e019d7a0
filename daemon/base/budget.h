/*
 * How much of each resource is in use, against its limit. A user's budget is part of the overall
 * one, and what it takes counts in both. Any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum resource {
    RESOURCE_CONNECTIONS,
    RESOURCE_DESCRIPTORS,
    RESOURCE_CAPTURES,
    RESOURCE_MESSAGE_BYTES,
    RESOURCE_QUEUED_BYTES,
    RESOURCE_BACKLOG_BYTES,
    RESOURCE_HISTORY_BYTES,
    RESOURCE_QUERIES,
    RESOURCE_CLIPS,
    RESOURCE_CLIP_BYTES,
    /* A closed capture still holds the resources below, so dropping one can make room in them. */
    RESOURCE_IMAGE_BYTES,
    RESOURCE_FIRST_HELD = RESOURCE_IMAGE_BYTES,
    RESOURCE_BLOCK_BYTES,
    RESOURCE_STREAMS,
    RESOURCE_THREADS,
    RESOURCE_MAPPINGS,
    RESOURCE_PROFILE_BYTES,
    RESOURCE_COUNT,
};

/* Its key in the configuration. */
const char *resource_name(enum resource resource);

struct budget {
    struct budget *overall; /* NULL for the overall one */
    _Atomic uint64_t used[RESOURCE_COUNT];
    _Atomic uint64_t limits[RESOURCE_COUNT];
    /* Of its image bytes, those that are only cached, and go whenever room is needed. */
    _Atomic uint64_t cached_image_bytes;
};

/*
 * Takes all of the amount or none. `error` may be NULL; its message names the configuration key to
 * raise. A request that fails with FAULT_NO_ROOM may be retried, so it must have changed nothing.
 */
bool budget_take(struct budget *budget, enum resource resource, uint64_t amount, GError **error);

/* Takes the amount even past the limit, for what is already in memory. */
void budget_charge(struct budget *budget, enum resource resource, uint64_t amount);

void budget_give(struct budget *budget, enum resource resource, uint64_t amount);

/* How much of this budget alone is in use, without what is only cached. */
uint64_t budget_needed(const struct budget *budget, enum resource resource);

/* How much more could be taken now. */
uint64_t budget_room(const struct budget *budget, enum resource resource);

/* The lower of its own limit and the overall one. */
uint64_t budget_limit(const struct budget *budget, enum resource resource);

/* Sets the error that budget_take() would, for the limit with the least room. Returns false. */
bool budget_refuse(const struct budget *budget, enum resource resource, GError **error);

bool budget_is_spent(const struct budget *budget, enum resource resource);
bool budget_is_half_spent(const struct budget *budget, enum resource resource);
