/* The traced kernel's memory: /proc/kcore or perf's copy of it, with kallsyms. One thread. */
#pragma once

#include "client/input/code/kallsyms.h"
#include "client/input/code/machine.h"
#include "client/input/options.h"

typedef struct kcore Kcore;

/*
 * Finds the memory of the boot in which the kernel had this mapping, or returns NULL. Borrows the
 * symbols of --kallsyms, which may be NULL.
 */
Kcore *kcore_find(const struct input_options *options, const struct traced_machine *machine,
                  const Kallsyms *given, const struct auxtrace_mmap *kernel);
void kcore_free(Kcore *kcore);

const Kallsyms *kcore_symbols(const Kcore *kcore); /* or NULL */

/* Whether it is the running kernel's own, and so shows code that is made later. */
bool kcore_is_running(const Kcore *kcore);

/* Narrows the mapping to the code that is there, at offset 0 of `bytes`. False if none is. */
bool kcore_locate(const Kcore *kcore, struct auxtrace_mmap *mmap, struct auxtrace_bytes *bytes);
