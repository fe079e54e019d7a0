/* Unpacks formatter frames, whether they come from a sink's memory or through a trace port. */
#pragma once

#include "daemon/decode/deframer.h"

extern const struct deframer_type formatter_deframer_type;
