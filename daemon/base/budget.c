#include "daemon/base/budget.h"

#include "daemon/base/fault.h"

#include <inttypes.h>

const char *resource_name(enum resource resource)
{
    static const char *const names[RESOURCE_COUNT] = {
        [RESOURCE_CONNECTIONS] = "connections",
        [RESOURCE_DESCRIPTORS] = "descriptors",
        [RESOURCE_CAPTURES] = "captures",
        [RESOURCE_MESSAGE_BYTES] = "message_bytes",
        [RESOURCE_QUEUED_BYTES] = "queued_bytes",
        [RESOURCE_BACKLOG_BYTES] = "backlog_bytes",
        [RESOURCE_IMAGE_BYTES] = "image_bytes",
        [RESOURCE_BLOCK_BYTES] = "block_bytes",
        [RESOURCE_STREAMS] = "streams",
        [RESOURCE_THREADS] = "threads",
        [RESOURCE_MAPPINGS] = "mappings",
        [RESOURCE_PROFILE_BYTES] = "profile_bytes",
        [RESOURCE_HISTORY_BYTES] = "history_bytes",
        [RESOURCE_QUERIES] = "queries",
        [RESOURCE_CLIPS] = "clips",
        [RESOURCE_CLIP_BYTES] = "clip_bytes",
    };
    return names[resource];
}

static bool refuse_own(const struct budget *budget, enum resource resource, uint64_t amount,
                       GError **error)
{
    uint64_t limit = budget->limits[resource];
    bool could_fit = resource >= RESOURCE_FIRST_HELD && amount <= limit;
    return FAIL(error, could_fit ? FAULT_NO_ROOM : FAULT_LIMIT_EXCEEDED,
                "the daemon's limit [%s] %s = %" PRIu64 " is reached",
                budget->overall ? "user" : "overall", resource_name(resource), limit);
}

static bool take_own(struct budget *budget, enum resource resource, uint64_t amount, GError **error)
{
    uint64_t limit = budget->limits[resource];
    uint64_t used = budget->used[resource];
    do {
        if (amount > limit - MIN(used, limit))
            return refuse_own(budget, resource, amount, error);
    } while (!atomic_compare_exchange_weak(&budget->used[resource], &used, used + amount));
    return true;
}

bool budget_take(struct budget *budget, enum resource resource, uint64_t amount, GError **error)
{
    if (!take_own(budget, resource, amount, error))
        return false;
    if (!budget->overall || take_own(budget->overall, resource, amount, error))
        return true;
    budget->used[resource] -= amount;
    return false;
}

void budget_charge(struct budget *budget, enum resource resource, uint64_t amount)
{
    for (; budget; budget = budget->overall)
        budget->used[resource] += amount;
}

void budget_give(struct budget *budget, enum resource resource, uint64_t amount)
{
    for (; budget; budget = budget->overall)
        budget->used[resource] -= amount;
}

uint64_t budget_needed(const struct budget *budget, enum resource resource)
{
    uint64_t used = budget->used[resource];
    uint64_t cached = resource == RESOURCE_IMAGE_BYTES ? budget->cached_image_bytes : 0;
    return used - MIN(used, cached);
}

static uint64_t own_room(const struct budget *budget, enum resource resource)
{
    uint64_t limit = budget->limits[resource];
    uint64_t used = budget->used[resource];
    return limit - MIN(used, limit);
}

uint64_t budget_room(const struct budget *budget, enum resource resource)
{
    uint64_t room = UINT64_MAX;
    for (; budget; budget = budget->overall) {
        uint64_t own = own_room(budget, resource);
        room = MIN(room, own);
    }
    return room;
}

uint64_t budget_limit(const struct budget *budget, enum resource resource)
{
    uint64_t own = budget->limits[resource];
    uint64_t overall = budget->overall ? budget->overall->limits[resource] : own;
    return MIN(own, overall);
}

bool budget_refuse(const struct budget *budget, enum resource resource, GError **error)
{
    const struct budget *overall = budget->overall;
    bool is_overall = overall && own_room(overall, resource) < own_room(budget, resource);
    return refuse_own(is_overall ? overall : budget, resource, 1, error);
}

bool budget_is_spent(const struct budget *budget, enum resource resource)
{
    return budget_room(budget, resource) == 0;
}

bool budget_is_half_spent(const struct budget *budget, enum resource resource)
{
    return budget->used[resource] >= budget->limits[resource] / 2 ||
           (budget->overall && budget_is_half_spent(budget->overall, resource));
}
