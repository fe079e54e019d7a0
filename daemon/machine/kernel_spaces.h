/*
 * The mappings that belong to no process: those of one CPU, those of one domain, and those that all
 * code sees. A process's own mappings hide these, and in that order each hides the next.
 * The machine does the locking.
 */
#pragma once

#include "daemon/machine/moved_text.h"
#include "daemon/machine/sideband.h"
#include "daemon/machine/usage.h"

struct kernel_spaces {
    struct usage *usage;
    GArray *by_cpu;
    struct space domains[MACHINE_DOMAINS];
    struct space global;
};

void kernel_spaces_init(struct kernel_spaces *spaces, struct usage *usage);
void kernel_spaces_clear(struct kernel_spaces *spaces);

/* For one CPU; or with NO_ID for one domain; or with NO_DOMAIN as well for all code. */
void kernel_spaces_map(struct kernel_spaces *spaces, int32_t cpu, int domain,
                       const struct mapping *mapping);

void kernel_spaces_forget(struct kernel_spaces *spaces, int64_t position);

/* Stands in for NO_DOMAIN: the highest domain that has mappings. Any other stays as it is. */
int kernel_spaces_choose_domain(const struct kernel_spaces *spaces, int domain);

/* As machine_resolve(), for a process, which may be NULL. */
struct mapped_range kernel_spaces_resolve(const struct kernel_spaces *spaces,
                                          const struct process_space *process, int32_t cpu,
                                          int domain, uint64_t address, const struct moment *moment,
                                          int64_t *changes);
