/* Follows the commonest packets in batches: see engine/batch.h. */
#pragma once

#include "daemon/decode/coresight/etm4/interpreter.h"

/*
 * For both, the reader must be in sync, and the interpreter must know its thread and need no plan.
 * The follower must be settled afterwards.
 */

/* Takes packets from the reader, for as long as a batch can hold them. */
void etm4_fast_path_decode(struct etm4_interpreter *etm4);

/* Takes the atoms of a packet that has been read already. */
void etm4_fast_path_take_atoms(struct etm4_interpreter *etm4, uint32_t atoms);
