/*
 * A static key is a switch that the kernel implements by patching a branch in or out at each site
 * that tests it. This tells which keys have flipped, by reading one site of each. It does not cover
 * the keys of modules. Not thread-safe.
 */
#pragma once

#include "client/input/kernel/kcore.h"

struct static_keys;

/* It has no keys if the memory, or its kallsyms, lacks their table. */
struct static_keys *static_keys_read(const struct kcore *kcore);
void static_keys_free(struct static_keys *keys);

/* A new array of the uint64_t addresses of the sites that may have changed since the last call. */
GArray *static_keys_poll(struct static_keys *keys, const struct kcore *kcore);
