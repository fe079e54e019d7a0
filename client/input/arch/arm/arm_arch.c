/* 32-bit and 64-bit Arm, under Linux. */
#include "client/input/arch/traced_arch.h"

#include <glib.h>

/* The bits of MIDR that name the model. perf 6.1 clears the others: the variant and revision. */
#define MIDR_MODEL_BITS UINT64_C(0xff0ffff0)

/*
 * perf's register numbers. A 64-bit kernel also reports a 32-bit task's sp, lr and pc under the A64
 * numbers.
 */
enum {
    A32_R7 = 7,
    A32_R11 = 11,
    A32_SP = 13,
    A32_LR = 14,
    A32_PC = 15,
    A64_X29 = 29,
    A64_LR = 30,
    A64_SP = 31,
    A64_PC = 32,
};

struct register_picker {
    const struct sampled_registers *sampled;
    struct auxtrace_register *named;
    size_t *count;
};

static bool has_register(const struct sampled_registers *sampled, unsigned number)
{
    return sampled->present >> number & 1;
}

static bool pick(struct register_picker picker, const char *name, unsigned number)
{
    if (!has_register(picker.sampled, number))
        return false;
    uint64_t value = picker.sampled->values[number];
    picker.named[(*picker.count)++] =
        (struct auxtrace_register){name, picker.sampled->is_32_bit ? (uint32_t)value : value};
    return true;
}

static bool name_registers(const struct sampled_registers *sampled, struct auxtrace_register *named,
                           struct auxtrace_stack_sample *sample)
{
    struct register_picker picker = {sampled, named, &sample->register_count};
    bool has_low_numbers = sampled->is_32_bit && !has_register(sampled, A64_PC);
    sample->mode = sampled->is_32_bit ? "a32" : NULL;
    if (!pick(picker, "pc", has_low_numbers ? A32_PC : A64_PC) ||
        !pick(picker, "sp", has_low_numbers ? A32_SP : A64_SP))
        return false;
    pick(picker, "lr", has_low_numbers ? A32_LR : A64_LR);
    if (!sampled->is_32_bit)
        return pick(picker, "x29", A64_X29);
    /*
     * A sample has no status register, so a pc that is not word-aligned is the only sign of Thumb.
     */
    if (named[0].value % sizeof(uint32_t) != 0)
        sample->mode = "t32";
    return pick(picker, "r7", A32_R7) && pick(picker, "r11", A32_R11);
}

static bool is_same_cpu_model(const char *own_id, const char *recorded_id)
{
    uint64_t differences =
        g_ascii_strtoull(own_id, NULL, 16) ^ g_ascii_strtoull(recorded_id, NULL, 16);
    return (differences & MIDR_MODEL_BITS) == 0;
}

/* This is A64's group of branches and system instructions, which includes NOP. */
static bool may_branch(uint32_t word)
{
    return (GUINT32_FROM_LE(word) >> 26 & 7) == 5;
}

const struct traced_arch traced_arch_arm = {
    .uname_64_bit = "aarch64",
    .kernel_start = 0xff00000000000000,
    .host_level = 2,
    .guest_level = 1,
    .name_registers = name_registers,
    .cpu_id_file = "devices/system/cpu/cpu0/regs/identification/midr_el1",
    .is_same_cpu_model = is_same_cpu_model,
    .may_branch = may_branch,
};
