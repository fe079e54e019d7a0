/* The Arm architecture, with 64-bit and 32-bit code. Each part is in a file of this folder. */
#include "daemon/arch/arch.h"
#include "daemon/arch/arm/elf.h"
#include "daemon/arch/arm/exidx.h"
#include "daemon/arch/arm/instruction.h"
#include "daemon/arch/arm/kernel.h"
#include "daemon/arch/arm/plt.h"
#include "daemon/arch/arm/resolvers.h"
#include "daemon/arch/arm/traits.h"
#include "daemon/arch/arm/unwind.h"

#include <capstone.h>
#include <elf.h>

#define REGISTERS(frame_pointer)                                                                   \
    {                                                                                              \
        [ARM_PC] = "pc", [ARM_SP] = "sp", [ARM_LR] = "lr", [ARM_FP] = (frame_pointer),             \
        [ARM_R7] = "r7"                                                                            \
    }

const struct arch arm_arch = {
    .name = "Arm",
    .modes =
        {
            [ARM_A64] = {"a64", REGISTERS("x29"), CS_ARCH_ARM64, CS_MODE_ARM},
            [ARM_A32] = {"a32", REGISTERS("r11"), CS_ARCH_ARM, CS_MODE_ARM | CS_MODE_V8},
            [ARM_T32] = {"t32", REGISTERS("r11"), CS_ARCH_ARM, CS_MODE_THUMB | CS_MODE_V8},
        },

    .min_instruction_size = 2,
    .max_instruction_size = 4,
    .instruction_sizes = 1 << 2 | 1 << 4,
    .ignored_address_bits = 2,
    .classify = arm_classify,
    .describe_block = arm_describe_block,

    .elf_machines = {EM_AARCH64, EM_ARM},
    .mode_bits = ARM_THUMB_BIT,
    .go_quantum = 4,
    .mode_of_symbol = arm_mode_of_symbol,
    .is_marker_symbol = arm_is_marker_symbol,
    .is_veneer = arm_is_veneer,
    .classify_relocation = arm_classify_relocation,
    .scan_resolver = arm_scan_resolver,

    .plt_sections = {".plt", ".iplt"},
    .plt_alignment = 4,
    .match_plt_entry = arm_match_plt_entry,

    .cie_flags = "BG",
    .call_site_section = ".ARM.extab",
    .read_unwind_index = arm_read_exidx,

    .anchor_sections = {".head.text", ".text"},

    .module_stub_room = arm_module_stub_room,
    .relocate_branch = arm_relocate_branch,

    .describe_vmlinux = arm_describe_vmlinux,
    .describe_module = arm_describe_module,
    .describe_kernel_memory = arm_describe_kernel_memory,

    .unwind = arm_unwind,
};
