/* Sends the kernel's sideband with its code: text, modules, what it makes, and a guest's. */
#pragma once

#include "client/input/code/images.h"

/* One thread: the feed's. Borrows its arguments. */
struct kernel;
struct kernel *kernel_new(struct feed *feed, struct images *images,
                          const struct traced_machine *machine);
void kernel_free(struct kernel *kernel);

/* Says, before the host's is mapped, that the recording maps a guest's kernel too. */
void kernel_expect_guest(struct kernel *kernel);

/* An mmap record of the kernel or of a module; and one of a guest's kernel. */
bool kernel_map(struct kernel *kernel, struct auxtrace_sideband record, GError **error);
bool kernel_map_guest(struct kernel *kernel, struct auxtrace_sideband record, GError **error);

/* An mmap record of one function, such as a BPF program, named by its path. `code` may be NULL. */
bool kernel_add_symbol(struct kernel *kernel, struct auxtrace_sideband record, GBytes *code,
                       GError **error);

/* `is_new` if the bytes are code where there was none. */
bool kernel_poke(struct kernel *kernel, struct auxtrace_sideband record, bool is_new,
                 GError **error);

/*
 * Looks for changes to a running kernel's code. Call it once a round, before that round's trace is
 * sent, with the newest position that has been read.
 */
bool kernel_poll(struct kernel *kernel, int64_t latest, GError **error);
