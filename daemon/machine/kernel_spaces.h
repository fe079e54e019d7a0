/*
 * The mappings that belong to no process. An address is looked up first in the process, then in the
 * mappings of its CPU, then in those of its domain (see sideband.h), and last in those that all
 * code sees. The machine does the locking.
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

/* Maps for one CPU. If `cpu` is NO_ID it maps for the domain, and if that is NO_DOMAIN, for all. */
void kernel_spaces_map(struct kernel_spaces *spaces, int32_t cpu, int domain,
                       const struct mapping *mapping);

void kernel_spaces_forget(struct kernel_spaces *spaces, int64_t position);

/* Returns the domain or, for NO_DOMAIN, the highest domain that has mappings, if any has. */
int kernel_spaces_choose_domain(const struct kernel_spaces *spaces, int domain);

/* As machine_resolve(), for a process, which may be NULL. */
struct mapped_range kernel_spaces_resolve(const struct kernel_spaces *spaces,
                                          const struct process_space *process, int32_t cpu,
                                          int domain, uint64_t address, const struct moment *moment,
                                          int64_t *changes);
