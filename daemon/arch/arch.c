#include "daemon/arch/arch.h"

#include "daemon/base/fault.h"

const struct arch *const arch_by_mode[INSTRUCTION_SET_COUNT] = {
    [ARM_A64... ARM_T32] = &arm_arch,
};

const struct arch *arch_next(const struct arch *previous)
{
    size_t first = 0;
    while (first < INSTRUCTION_SET_COUNT && arch_by_mode[first] != previous)
        first++;
    return first > 0 ? arch_by_mode[first - 1] : NULL;
}

const struct arch *arch_of_elf_machine(uint16_t elf_machine, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (const struct arch *arch = NULL; (arch = arch_next(arch));) {
        for (size_t i = 0; i < G_N_ELEMENTS(arch->elf_machines); i++) {
            if (arch->elf_machines[i] != 0 && arch->elf_machines[i] == elf_machine)
                return arch;
        }
        g_string_append_printf(names, "%s%s", names->len ? " or " : "", arch->name);
    }
    g_set_error(error, FAULT, FAULT_BAD_INPUT, "not %s code: its ELF machine is %u", names->str,
                elf_machine);
    return NULL;
}
