/* The native decoder's hot loop. One worker at a time may use a walker. */
#pragma once

#include "daemon/decode/etm4/follower.h"

/*
 * Takes atoms and plain addresses straight from the reader, for as long as they come, and follows
 * them through blocks that have been seen before. The rest it hands to the walker.
 */
void fast_path_decode(struct follower *follower);

/* Likewise for one packet's atoms, which have been read before. The walker need not be settled. */
void fast_path_take_atoms(struct follower *follower, uint32_t atoms);
