#include "daemon/image/reservation.h"

#include "daemon/base/fault.h"
#include "daemon/image/registry.h"

/*
 * This holds whatever the budget is: GLib's arrays count in 32 bits, and a private daemon's budget
 * has no limit.
 */
#define MAX_RESERVATION (UINT64_C(8) << 30)

bool reservation_add(struct reservation *reservation, uint64_t bytes)
{
    if (reservation->refusal)
        return false;
    if (bytes > MAX_RESERVATION - reservation->taken)
        return FAIL(&reservation->refusal, FAULT_LIMIT_EXCEEDED, "an image may take 8 GiB at most");
    if (!registry_take_bytes(reservation->budget, bytes, &reservation->refusal))
        return false;
    reservation->taken += bytes;
    return true;
}

bool reservation_check(const struct reservation *reservation, GError **error)
{
    if (reservation->refusal)
        g_propagate_error(error, g_error_copy(reservation->refusal));
    return !reservation->refusal;
}

void reservation_clear(struct reservation *reservation)
{
    budget_give(reservation->budget, RESOURCE_IMAGE_BYTES, reservation->taken);
    reservation->taken = 0;
    g_clear_error(&reservation->refusal);
}
