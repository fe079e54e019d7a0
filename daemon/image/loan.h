/* Memory for loading an image, counted against a user's budget until it is done. Workers only. */
#pragma once

#include "daemon/base/budget.h"

typedef struct loan {
    struct budget *budget;
    uint64_t taken;
    GError *refusal; /* the first; after it, nothing more is lent */
} Loan;

/* Call before allocating an amount that the input decides. */
bool loan_take(struct loan *loan, uint64_t bytes);

/* Fails, with the refusal, if there has been one. */
bool loan_check(const struct loan *loan, GError **error);

void loan_repay(struct loan *loan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Loan, loan_repay)
