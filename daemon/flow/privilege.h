/* What a trace says of how privileged the running code is. */
#pragma once

#include "daemon/machine/machine.h"

#include <string.h>

enum privilege_kind {
    PRIVILEGE_UNKNOWN, /* code then counts as privileged if every process has it mapped */
    PRIVILEGE_USER,
    PRIVILEGE_KERNEL,
};

struct privilege {
    uint8_t kind;
    int8_t domain; /* whose kernel the code sees, such as a guest's; or NO_DOMAIN */
};

#define UNKNOWN_PRIVILEGE ((struct privilege){PRIVILEGE_UNKNOWN, NO_DOMAIN})

static inline bool privileges_equal(struct privilege a, struct privilege b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}
