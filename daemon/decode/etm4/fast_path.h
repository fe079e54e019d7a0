/* The native decoder's hot loop. One worker at a time may use a walker. */
#pragma once

#include "daemon/decode/etm4/walker.h"

/*
 * Takes atoms and plain addresses straight from the reader, for as long as they come, and follows
 * them through blocks that have been seen before. The rest it hands to the walker.
 */
void fast_path_decode(struct walker *walker);

/* Likewise for one packet's atoms, which have been read before. The walker need not be settled. */
void fast_path_take_atoms(struct walker *walker, uint32_t atoms);
