/* Reads function bounds and landing pads from .ARM.exidx, as Arm's EHABI defines it. */
#pragma once

#include "daemon/image/unwind_tables.h"

void arm_read_exidx(struct elf_reader *file, struct unwind_tables *tables);
