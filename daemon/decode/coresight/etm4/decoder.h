/*
 * Our own decoder, for ETMv4 and ETE, which a status calls "native". Packets come from reader.h,
 * pass through speculation.h if the unit speculates, and go to interpreter.h or fast_path.h. Those
 * drive the engine's follower.
 */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"
#include "daemon/decode/decoder.h"

extern const struct decoder_type etm4_decoder_type;

bool etm4_decoder_takes(const struct etm_unit *unit);
