/*
 * Sends the kernel's mappings with their code: its text, its modules, the code that it generates,
 * and a guest's kernel.
 *
 * The kernel patches itself, so its memory (kcore.h) is better than its vmlinux. Where there is no
 * copy of the memory, the files are found like any others (code/images.h). If the kernel is still
 * running, its changes are followed too (live_kernel.h).
 */
#pragma once

#include "client/input/code/images.h"

/* Only the feed's thread may call. Borrows its arguments. */
struct kernel;
struct kernel *kernel_new(struct feed *feed, struct images *images,
                          const struct traced_machine *machine);
void kernel_free(struct kernel *kernel);

/* Call this before mapping the host's kernel, if the recording maps a guest's kernel too. */
void kernel_expect_guest(struct kernel *kernel);

/*
 * The first handles an mmap record of the kernel or a module, and the second that of a guest's
 * kernel.
 */
bool kernel_map(struct kernel *kernel, struct auxtrace_sideband record, GError **error);
bool kernel_map_guest(struct kernel *kernel, struct auxtrace_sideband record, GError **error);

/*
 * Handles an mmap record of one function, such as a BPF program, whose path is its name. `code` may
 * be NULL.
 */
bool kernel_add_symbol(struct kernel *kernel, struct auxtrace_sideband record, GBytes *code,
                       GError **error);

/* Handles a change to the kernel's code. `is_new` means that there was no code at that address. */
bool kernel_poke(struct kernel *kernel, struct auxtrace_sideband record, bool is_new,
                 GError **error);

/*
 * Looks for changes to a running kernel's code. Call it once for each of perf's rounds, before that
 * round's trace is sent, with the newest position that has been read.
 */
bool kernel_poll(struct kernel *kernel, int64_t latest, GError **error);
