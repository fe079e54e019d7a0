#include "daemon/arch/arm/elf.h"

#include "daemon/arch/arm/a64.h"
#include "daemon/arch/arm/instruction.h"

#include <elf.h>

/* The kernel sizes its tables of veneers by its version, its configuration and the CPU. */
enum {
    MIN_VENEER_BYTES = 8,
    MAX_VENEER_BYTES = 24,
    MAX_VENEER_ALIGNMENT = 128,
    SPARE_VENEERS = 4,
};

enum instruction_set arm_mode_of_symbol(uint16_t elf_machine, uint64_t value)
{
    if (elf_machine == EM_AARCH64)
        return ARM_A64;
    return value & ARM_THUMB_BIT ? ARM_T32 : ARM_A32;
}

/* $x, $d and the like say where each instruction set, or data, begins. */
bool arm_is_marker_symbol(const char *name)
{
    return name[0] == '$';
}

/* By the names that GNU ld and LLD give them. */
bool arm_is_veneer(const char *name)
{
    if (!g_str_has_prefix(name, "__"))
        return false;
    if (g_str_has_prefix(name, "__AArch64") || g_str_has_prefix(name, "__ARM") ||
        g_str_has_prefix(name, "__Thumb"))
        return strstr(name, "Thunk_");
    return g_str_has_suffix(name, "_veneer") || g_str_has_suffix(name, "_from_thumb") ||
           g_str_has_suffix(name, "_from_arm");
}

static struct a64_field field_of_relocation(uint64_t type)
{
    if (type == R_AARCH64_CALL26 || type == R_AARCH64_JUMP26)
        return (struct a64_field){0, 26};
    if (type == R_AARCH64_CONDBR19)
        return (struct a64_field){5, 19};
    return type == R_AARCH64_TSTBR14 ? (struct a64_field){5, 14} : (struct a64_field){0};
}

enum relocation_kind arm_classify_relocation(uint16_t elf_machine, uint64_t type)
{
    if (elf_machine == EM_ARM) {
        bool is_branch = type == R_ARM_PC24 || type == R_ARM_CALL || type == R_ARM_JUMP24 ||
                         type == R_ARM_THM_PC22 || type == R_ARM_THM_JUMP24 ||
                         type == R_ARM_THM_JUMP19;
        return is_branch ? RELOCATION_BRANCH : RELOCATION_OTHER;
    }
    switch (type) {
    case R_AARCH64_RELATIVE:
        return RELOCATION_RELATIVE;
    case R_AARCH64_IRELATIVE:
        return RELOCATION_RESOLVED;
    case R_AARCH64_PREL32:
        return RELOCATION_DISTANCE_32;
    case R_AARCH64_PREL64:
        return RELOCATION_DISTANCE_64;
    default:
        return field_of_relocation(type).bits > 0 ? RELOCATION_BRANCH : RELOCATION_OTHER;
    }
}

/* The branches of 32-bit modules are not applied. */
bool arm_relocate_branch(uint16_t elf_machine, uint64_t type, uint8_t *code, uint64_t distance)
{
    uint32_t opcode = a64_load(code);
    if (elf_machine != EM_AARCH64 ||
        !a64_set_distance(&opcode, field_of_relocation(type), distance))
        return false;
    a64_store(code, opcode);
    return true;
}

struct stub_room arm_module_stub_room(const char *section, uint64_t relocations)
{
    bool is_plt = g_str_equal(section, ".plt");
    if (!is_plt && !g_str_equal(section, ".text.ftrace_trampoline"))
        return (struct stub_room){0};
    /* Each relocation needs one veneer at most. */
    uint64_t veneers = SPARE_VENEERS + (is_plt ? relocations : 0);
    return (struct stub_room){MIN_VENEER_BYTES, veneers * MAX_VENEER_BYTES, MAX_VENEER_ALIGNMENT};
}
