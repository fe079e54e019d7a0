/*
 * Tells which of the running kernel's static keys have flipped, by reading one site of each. Those
 * of modules are not among them. One thread.
 */
#pragma once

#include "client/input/code/kcore.h"

typedef struct static_keys StaticKeys;

/* It has no keys if the memory, or its kallsyms, lacks their table. */
StaticKeys *static_keys_read(const Kcore *kcore);
void static_keys_free(StaticKeys *keys);

/* A new array of the uint64_t addresses of the sites that may have changed since the last call. */
GArray *static_keys_poll(StaticKeys *keys, const Kcore *kcore);
