/* The traced kernel's memory: /proc/kcore or perf's copy of it, with kallsyms. One thread. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/input_options.h"
#include "client/input/kernel/kallsyms.h"

struct kcore;

/*
 * Finds the memory of the boot in which the kernel had this mapping, or returns NULL. Borrows the
 * symbols of --kallsyms, which may be NULL.
 */
struct kcore *kcore_find(const struct input_options *options, const struct traced_machine *machine,
                         const struct kallsyms *given, const struct auxtrace_mmap *kernel);
void kcore_free(struct kcore *kcore);

const struct kallsyms *kcore_symbols(const struct kcore *kcore); /* or NULL */

/*
 * Whether it is the kernel's own, in /proc, and not a copy. Any that --kcore gives a live pipe is
 * read again as the kernel runs, so a file can stand in for it.
 */
bool kcore_is_in_proc(const struct kcore *kcore);

/* The path of another file in its directory, for the caller to free. */
char *kcore_path_beside(const struct kcore *kcore, const char *name);

/* These keep what there is if they fail. Earlier symbols and bytes are then no longer valid. */
void kcore_read_symbols_again(struct kcore *kcore);
void kcore_reopen_if_replaced(struct kcore *kcore);

/* False unless it has all the bytes. */
bool kcore_read(const struct kcore *kcore, uint64_t address, void *into, size_t size);

/* Narrows the mapping to the code that is there, at offset 0 of `bytes`. False if none is. */
bool kcore_locate(const struct kcore *kcore, struct auxtrace_mmap *mmap,
                  struct auxtrace_bytes *bytes);
