/*
 * Arm's exception levels, in the terms of shared code. Level 0 is user mode. A host's kernel and a
 * guest's run at different levels, so each level is a domain, as it is in the interface file.
 */
#pragma once

#include "daemon/flow/privilege.h"

#define ARM_NO_LEVEL NO_DOMAIN

static inline struct privilege arm_privilege_at(int level)
{
    if (level == ARM_NO_LEVEL)
        return UNKNOWN_PRIVILEGE;
    return (struct privilege){level == 0 ? PRIVILEGE_USER : PRIVILEGE_KERNEL, (int8_t)level};
}

static inline int arm_level_of(struct privilege privilege)
{
    return privilege.domain;
}
