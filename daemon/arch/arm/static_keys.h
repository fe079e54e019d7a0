/* `__jump_table`: nops that the kernel turns into branches and back at any time. Workers only. */
#pragma once

#include "daemon/image/image.h"
#include "daemon/image/kernel_tables.h"

/* Finds the table by its contents, in a vmlinux that has no symbols to say where it is. */
struct kernel_table static_keys_search(struct elf_reader *reader, const struct image *image);

/*
 * `perf_key` is the address of perf_sched_events, or 0. perf turns that key on as it starts to
 * record, so an image that has it off is not believed.
 */
void static_keys_add_sites(const struct kernel_table *table, uint64_t perf_key, struct image *image,
                           struct reservation *reservation);
