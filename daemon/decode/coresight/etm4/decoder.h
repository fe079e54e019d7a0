/*
 * Our own decoder, for ETMv4 and ETE, which a status calls "native". Packets pass from the reader,
 * through speculation if the unit speculates, to the interpreter or the fast path.
 */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"
#include "daemon/decode/decoder.h"

extern const struct decoder_type etm4_decoder_type;

bool etm4_decoder_takes(const struct etm_unit *unit);
