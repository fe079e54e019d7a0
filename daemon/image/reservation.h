/*
 * Memory for loading an image, which counts against a user's budget until it is loaded. Loaders
 * need not check each step, as a refusal is kept until the end. Workers only.
 */
#pragma once

#include "daemon/base/budget.h"

typedef struct reservation {
    struct budget *budget;
    uint64_t taken;
    GError *refusal; /* the first; after it, nothing more is reserved */
} Reservation;

/* Call before allocating an amount that the input decides. */
bool reservation_add(struct reservation *reservation, uint64_t bytes);

/* Fails, with the refusal, if there has been one. */
bool reservation_check(const struct reservation *reservation, GError **error);

void reservation_clear(struct reservation *reservation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reservation, reservation_clear)
