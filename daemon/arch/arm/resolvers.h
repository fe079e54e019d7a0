/* Finds the addresses that an indirect function's resolver computes. See struct arch. */
#pragma once

#include "daemon/image/image.h"

void arm_scan_resolver(const struct image *image, const struct symbol *resolver,
                       enum instruction_set mode, GArray *addresses);
