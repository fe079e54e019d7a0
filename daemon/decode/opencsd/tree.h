/*
 * One OpenCSD decode tree, with the library's global state, leaks and crashes kept out of sight.
 * One worker at a time may use a tree; different trees may be used at once.
 */
#pragma once

#include "daemon/decode/unit.h"

#include <opencsd/c_api/opencsd_c_api.h>
#include <stddef.h>

struct opencsd_tree;

/* Returns how many bytes there are at the address, up to `wanted`. */
typedef uint32_t opencsd_memory_reader(void *context, uint64_t address, uint32_t wanted,
                                       uint8_t *into);
typedef void opencsd_element_taker(void *context, const ocsd_generic_trace_elem *element);

/* NULL if the library does not support the unit. */
struct opencsd_tree *opencsd_tree_new(const struct unit *unit, opencsd_memory_reader *read_memory,
                                      opencsd_element_taker *take_element, void *context);
void opencsd_tree_free(struct opencsd_tree *tree);

/* False after an error, or at trace that is unsafe for the library. Only a reset recovers. */
bool opencsd_tree_feed(struct opencsd_tree *tree, const uint8_t *bytes, size_t size);

/* Releases the elements that were waiting for more trace. */
void opencsd_tree_end(struct opencsd_tree *tree);

void opencsd_tree_reset(struct opencsd_tree *tree);

/* Empties the library's cache of code. Not from a callback. */
void opencsd_tree_forget_memory(struct opencsd_tree *tree);
