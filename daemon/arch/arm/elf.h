/* What symbols and relocations mean in Arm's ELF files. struct arch describes each function. */
#pragma once

#include "daemon/arch/arch.h"

enum instruction_set arm_mode_of_symbol(uint16_t elf_machine, uint64_t value);
bool arm_is_marker_symbol(const char *name);
bool arm_is_veneer(const char *name);

enum relocation_kind arm_classify_relocation(uint16_t elf_machine, uint64_t type);
bool arm_relocate_branch(uint16_t elf_machine, uint64_t type, uint8_t *code, uint64_t distance);
struct stub_room arm_module_stub_room(const char *section, uint64_t relocations);
