#include "daemon/image/loan.h"

#include "daemon/base/fault.h"
#include "daemon/image/registry.h"

/* Whatever the budget: GLib's arrays count in 32 bits, and a private daemon has no limits. */
#define MAX_LOAN (UINT64_C(8) << 30)

bool loan_take(struct loan *loan, uint64_t bytes)
{
    if (loan->refusal)
        return false;
    if (bytes > MAX_LOAN - loan->taken)
        return FAIL(&loan->refusal, FAULT_LIMIT_EXCEEDED, "an image may take 8 GiB at most");
    if (!registry_take_bytes(loan->budget, bytes, &loan->refusal))
        return false;
    loan->taken += bytes;
    return true;
}

bool loan_check(const struct loan *loan, GError **error)
{
    if (loan->refusal)
        g_propagate_error(error, g_error_copy(loan->refusal));
    return !loan->refusal;
}

void loan_repay(struct loan *loan)
{
    budget_give(loan->budget, RESOURCE_IMAGE_BYTES, loan->taken);
    loan->taken = 0;
    g_clear_error(&loan->refusal);
}
