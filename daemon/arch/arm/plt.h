/* Recognises the PLT entries of GNU ld and LLD, in A64 and A32 code. See struct arch. */
#pragma once

#include "daemon/image/plt.h"

bool arm_match_plt_entry(uint16_t elf_machine, const struct plt_table *table, uint64_t at,
                         struct plt_entry *entry);
