/*
 * One OpenCSD decode tree, with the library's global state, leaks and crashes kept out of sight.
 * One worker at a time may use a tree; different trees may be used at once.
 */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"

#include <opencsd/c_api/opencsd_c_api.h>
#include <stddef.h>

struct opencsd_tree;

/* Returns how many bytes there are at the address, up to `wanted`. */
typedef uint32_t opencsd_memory_reader(void *user_data, uint64_t address, uint32_t wanted,
                                       uint8_t *into);
/* `index` is that of the element's packet: see opencsd_tree_index(). */
typedef void opencsd_element_taker(void *user_data, ocsd_trc_index_t index,
                                   const ocsd_generic_trace_elem *element);
/* An ocsd_etmv3_pkt or an ocsd_ptm_pkt. */
typedef void opencsd_packet_taker(void *user_data, ocsd_trc_index_t index, const void *packet);

struct opencsd_callbacks {
    opencsd_memory_reader *read_memory;
    opencsd_element_taker *take_element;
    opencsd_packet_taker *take_older_packet; /* before its elements */
};

/* NULL if the library does not support the unit. */
struct opencsd_tree *opencsd_tree_new(const struct etm_unit *unit,
                                      const struct opencsd_callbacks *callbacks, void *user_data);
void opencsd_tree_free(struct opencsd_tree *tree);

/* False after an error, or at trace that is unsafe for the library. Only a reset recovers. */
bool opencsd_tree_feed(struct opencsd_tree *tree, const uint8_t *bytes, size_t size);

/* The index of the next byte to be fed. It wraps around. */
ocsd_trc_index_t opencsd_tree_index(const struct opencsd_tree *tree);

/* Whether the library leaves a Cortex-M Exception Return out of what a Commit counts. */
bool opencsd_miscounts_exception_returns(const struct etm_unit *unit);

/* Releases the elements that were waiting for more trace. */
void opencsd_tree_end(struct opencsd_tree *tree);

void opencsd_tree_reset(struct opencsd_tree *tree);

/* Empties the library's cache of code. Not from a callback. */
void opencsd_tree_forget_memory(struct opencsd_tree *tree);
