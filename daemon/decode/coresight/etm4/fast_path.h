/* The hot loops for ETMv4 and ETE, built from the engine's. For the interpreter's worker. */
#pragma once

#include "daemon/decode/coresight/etm4/interpreter.h"

/*
 * Takes atoms and plain addresses straight from the reader, for as long as they come. The reader
 * must be in sync, and the interpreter must not need a plan.
 */
void etm4_fast_path_decode(struct etm4_interpreter *etm4);

/* Likewise for one packet's atoms, which have been read before. */
void etm4_fast_path_take_atoms(struct etm4_interpreter *etm4, uint32_t atoms);
