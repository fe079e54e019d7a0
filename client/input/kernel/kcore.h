/* The traced kernel's memory: /proc/kcore or perf's copy of it, with kallsyms. Not thread-safe. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/input_options.h"
#include "client/input/kernel/kallsyms.h"

struct kcore;

/*
 * Finds a kcore from the same boot as this mapping of the kernel, or returns NULL. Borrows `given`,
 * which is the symbols of --kallsyms or NULL.
 */
struct kcore *kcore_find(const struct input_options *options, const struct traced_machine *machine,
                         const struct kallsyms *given, const struct auxtrace_mmap *kernel);
void kcore_free(struct kcore *kcore);

const struct kallsyms *kcore_symbols(const struct kcore *kcore); /* or NULL */

/*
 * Whether it is /proc/kcore itself, and not a copy. For a live pipe, the file of --kcore is read
 * repeatedly either way.
 */
bool kcore_is_in_proc(const struct kcore *kcore);

/* The path of another file in its directory, for the caller to free. */
char *kcore_path_beside(const struct kcore *kcore, const char *name);

/*
 * If these succeed, symbols or bytes that were returned earlier become invalid. If they fail,
 * nothing changes.
 */
void kcore_read_symbols_again(struct kcore *kcore);
void kcore_reopen_if_replaced(struct kcore *kcore);

/* False unless it has all the bytes. */
bool kcore_read(const struct kcore *kcore, uint64_t address, void *into, size_t size);

/*
 * Narrows the mapping to the code that the memory has, and sets `bytes` to it. False if it has
 * none.
 */
bool kcore_locate(const struct kcore *kcore, struct auxtrace_mmap *mmap,
                  struct auxtrace_bytes *bytes);
