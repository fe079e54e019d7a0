#include "daemon/arch/arm/instruction.h"

#include "daemon/arch/arm/opcode.h"

#include <glib.h>

enum {
    SP = 13,
    LR = 14,
    FIRST_WIDE_T32 = 0xe800,  /* a first halfword from here up begins a wide instruction */
    MAX_IT_REACH = 2 + 3 * 4, /* in bytes, from an IT to the last instruction that it governs */
    MAX_LOOK_BACK = 64,
};

static void set_direct(struct instruction *out, enum block_kind kind, int32_t target)
{
    out->kind = kind;
    out->target = target;
}

static void set_conditional(struct instruction *out, int32_t target)
{
    set_direct(out, BLOCK_JUMP, target);
    out->conditional = true;
}

static void set_indirect(struct instruction *out, enum block_kind kind)
{
    out->kind = kind;
    out->indirect = true;
}

/* "Unconditional branch (register)", with or without pointer authentication. */
static void decode_a64_register_branch(uint32_t opcode, struct instruction *out)
{
    static const enum block_kind by_opc[16] = {
        [0] = BLOCK_JUMP,             /* BR, BRAAZ */
        [1] = BLOCK_CALL,             /* BLR, BLRAAZ */
        [2] = BLOCK_RETURN,           /* RET, RETAA, RETAASPPCR */
        [4] = BLOCK_EXCEPTION_RETURN, /* ERET, ERETAA */
        [7] = BLOCK_EXCEPTION_RETURN, /* TEXIT */
        [8] = BLOCK_JUMP,             /* BRAA */
        [9] = BLOCK_CALL,             /* BLRAA */
    };
    enum block_kind kind = by_opc[bits(opcode, 24, 21)];
    if (kind != BLOCK_PLAIN)
        set_indirect(out, kind);
}

/* CB<cc>, CBB<cc> and CBH<cc> */
static bool is_a64_compare_and_branch(uint32_t opcode)
{
    return matches(opcode, 0x7f00c000, 0x74000000) || matches(opcode, 0xff008000, 0x74008000) ||
           matches(opcode, 0x7f004000, 0x75000000);
}

static void decode_a64(uint32_t opcode, struct instruction *out)
{
    out->is_undefined = opcode <= UINT16_MAX; /* UDF */
    if (bits(opcode, 28, 26) != 5)            /* not in the branch and system group */
        return;
    if (matches(opcode, 0x7c000000, 0x14000000)) /* B, BL */
        set_direct(out, opcode >> 31 ? BLOCK_CALL : BLOCK_JUMP, 4 * sign_extend(opcode, 26));
    else if (matches(opcode, 0xff000000, 0x54000000) || /* B.cond, BC.cond */
             matches(opcode, 0x7e000000, 0x34000000))   /* CBZ, CBNZ */
        set_conditional(out, 4 * sign_extend(opcode >> 5, 19));
    else if (matches(opcode, 0x7e000000, 0x36000000)) /* TBZ, TBNZ */
        set_conditional(out, 4 * sign_extend(opcode >> 5, 14));
    else if (is_a64_compare_and_branch(opcode))
        set_conditional(out, 4 * sign_extend(opcode >> 5, 9));
    else if (matches(opcode, 0xfe1ff000, 0xd61f0000))
        decode_a64_register_branch(opcode, out);
    else if (matches(opcode, 0xffc0001f, 0x5500001f)) /* RETAASPPC, RETABSPPC */
        set_indirect(out, BLOCK_RETURN);
    else if (matches(opcode, 0xfffff0ff, 0xd50330df) || /* ISB */
             matches(opcode, 0xffffffe0, 0xd5233060))   /* TSTART */
        out->kind = BLOCK_BARRIER;
    else
        out->waits = matches(opcode, 0xffffffdf, 0xd503205f) || /* WFE, WFI */
                     matches(opcode, 0xffffffc0, 0xd5031000);   /* WFET, WFIT */
}

/* AArch32 has no return instruction. A load of pc from the stack, or a move from lr, is one. */
static enum block_kind kind_of_load(uint32_t base)
{
    return base == SP ? BLOCK_RETURN : BLOCK_JUMP;
}

static enum block_kind kind_of_move(uint32_t source)
{
    return source == LR ? BLOCK_RETURN : BLOCK_JUMP;
}

static void decode_a32_unconditional(uint32_t opcode, struct instruction *out)
{
    if (matches(opcode, 0x0e000000, 0x0a000000)) { /* BLX label */
        set_direct(out, BLOCK_CALL,
                   8 + 4 * sign_extend(opcode, 24) + 2 * (int32_t)bits(opcode, 24, 24));
        out->target_mode = ARM_T32;
    } else if (matches(opcode, 0x0e500000, 0x08100000)) { /* RFE */
        set_indirect(out, BLOCK_EXCEPTION_RETURN);
    } else if (matches(opcode, 0x0ff000f0, 0x05700060)) { /* ISB */
        out->kind = BLOCK_BARRIER;
    }
}

static bool is_a32_arithmetic_to_pc(uint32_t opcode)
{
    bool writes_no_register = bits(opcode, 24, 23) == 2; /* TST, CMP, MSR, hints and the like */
    bool multiply_or_load = matches(opcode, 0x02000090, 0x00000090);
    return matches(opcode, 0x0c00f000, 0x0000f000) && !writes_no_register && !multiply_or_load;
}

static void decode_a32(uint32_t opcode, struct instruction *out)
{
    uint32_t condition = opcode >> 28;
    if (condition == 15) {
        decode_a32_unconditional(opcode, out);
        return;
    }
    out->conditional = condition != 14;
    uint32_t base = bits(opcode, 19, 16);
    if (matches(opcode, 0x0e000000, 0x0a000000)) /* B, BL */
        set_direct(out, bits(opcode, 24, 24) ? BLOCK_CALL : BLOCK_JUMP,
                   8 + 4 * sign_extend(opcode, 24));
    else if (matches(opcode, 0x0ff000f0, 0x01200030)) /* BLX register */
        set_indirect(out, BLOCK_CALL);
    else if (matches(opcode, 0x0ff000f0, 0x01200010) || /* BX */
             matches(opcode, 0x0ff000f0, 0x01200020) || /* BXJ */
             matches(opcode, 0x0ff0fff0, 0x01a0f000))   /* MOV pc, register */
        set_indirect(out, kind_of_move(bits(opcode, 3, 0)));
    else if (matches(opcode, 0x0fffffff, 0x0160006e) || /* ERET */
             matches(opcode, 0x0e508000, 0x08508000))   /* LDM {pc}^ */
        set_indirect(out, BLOCK_EXCEPTION_RETURN);
    else if (matches(opcode, 0x0e108000, 0x08108000) || /* LDM {pc} */
             matches(opcode, 0x0e50f000, 0x0410f000) || /* LDR pc, immediate */
             matches(opcode, 0x0e50f010, 0x0610f000))   /* LDR pc, register */
        set_indirect(out, kind_of_load(base));
    else if (is_a32_arithmetic_to_pc(opcode)) /* setting the flags too returns from an exception */
        set_indirect(out, bits(opcode, 20, 20) ? BLOCK_EXCEPTION_RETURN : BLOCK_JUMP);
    else if (matches(opcode, 0x0fff0fff, 0x0e070f95)) /* ISB through CP15 */
        out->kind = BLOCK_BARRIER;
    else
        out->waits = matches(opcode, 0x0ffffffe, 0x0320f002);
}

static void decode_t32_narrow(uint32_t opcode, struct instruction *out)
{
    if (matches(opcode, 0xf000, 0xd000) && bits(opcode, 11, 8) < 14) /* B<c> */
        set_conditional(out, 4 + 2 * sign_extend(opcode, 8));
    else if (matches(opcode, 0xf800, 0xe000)) /* B */
        set_direct(out, BLOCK_JUMP, 4 + 2 * sign_extend(opcode, 11));
    else if (matches(opcode, 0xf500, 0xb100)) /* CBZ, CBNZ */
        set_conditional(out, 4 + (int32_t)(bits(opcode, 9, 9) << 6 | bits(opcode, 7, 3) << 1));
    else if (matches(opcode, 0xff80, 0x4780)) /* BLX register, BLXNS */
        set_indirect(out, BLOCK_CALL);
    else if (matches(opcode, 0xff80, 0x4700) || /* BX, BXNS */
             matches(opcode, 0xff87, 0x4687))   /* MOV pc */
        set_indirect(out, kind_of_move(bits(opcode, 6, 3)));
    else if (matches(opcode, 0xff87, 0x4487)) /* ADD pc */
        set_indirect(out, BLOCK_JUMP);
    else if (matches(opcode, 0xff00, 0xbd00)) /* POP {pc} */
        set_indirect(out, BLOCK_RETURN);
    else
        out->waits = matches(opcode, 0xffef, 0xbf20);
}

/*
 * Armv8.1-M's loops and branch futures, whose encodings are undefined for other cores. DLS, LCTP
 * and VCTP do not branch. Nor does a branch future: it is a hint for the branch that follows it.
 */
static void decode_t32_loop(uint32_t opcode, struct instruction *out)
{
    int32_t distance = (int32_t)(bits(opcode, 10, 1) << 2 | bits(opcode, 11, 11) << 1);
    if (matches(opcode, 0xfffff001, 0xf02fc001)) /* LE with no count */
        set_direct(out, BLOCK_JUMP, 4 - distance);
    else if (matches(opcode, 0xffeff001, 0xf00fc001)) /* LE, LETP */
        set_conditional(out, 4 - distance);
    else if (matches(opcode, 0xfff0f001, 0xf040c001) || /* WLS */
             matches(opcode, 0xffc0f001, 0xf000c001))   /* WLSTP */
        set_conditional(out, 4 + distance);
}

/* "Branches and miscellaneous control". The first halfword is the opcode's upper half. */
static void decode_t32_control(uint32_t opcode, uint64_t address, struct instruction *out)
{
    uint32_t sign = bits(opcode, 26, 26);
    uint32_t j1 = bits(opcode, 13, 13);
    uint32_t j2 = bits(opcode, 11, 11);
    uint32_t low = bits(opcode, 10, 0);
    int32_t far = 4 + 2 * sign_extend(sign << 23 | (j1 ^ sign ^ 1) << 22 | (j2 ^ sign ^ 1) << 21 |
                                          bits(opcode, 25, 16) << 11 | low,
                                      24);
    bool links = bits(opcode, 14, 14);
    if (bits(opcode, 12, 12)) { /* B, BL */
        set_direct(out, links ? BLOCK_CALL : BLOCK_JUMP, far);
    } else if (links && opcode & 1) {
        decode_t32_loop(opcode, out);
    } else if (links) { /* BLX label, which counts from a multiple of four */
        set_direct(out, BLOCK_CALL, far - (int32_t)(address & 2));
        out->target_mode = ARM_A32;
    } else if (bits(opcode, 25, 23) != 7) { /* B<c> */
        uint32_t distance = sign << 19 | j2 << 18 | j1 << 17 | bits(opcode, 21, 16) << 11 | low;
        set_conditional(out, 4 + 2 * sign_extend(distance, 20));
    } else if (matches(opcode, 0x07f00000, 0x03c00000)) { /* BXJ */
        set_indirect(out, BLOCK_JUMP);
    } else if (matches(opcode, 0x07f00000, 0x03d00000)) { /* SUBS pc, lr; ERET */
        set_indirect(out, BLOCK_EXCEPTION_RETURN);
    } else if (matches(opcode, 0xfffffff0, 0xf3bf8f60)) { /* ISB */
        out->kind = BLOCK_BARRIER;
    } else {
        out->waits = matches(opcode, 0xfffffffe, 0xf3af8002);
    }
}

static void decode_t32_wide(uint32_t opcode, uint64_t address, struct instruction *out)
{
    if (matches(opcode, 0xf8008000, 0xf0008000))
        decode_t32_control(opcode, address, out);
    else if (matches(opcode, 0xfff0ffe0, 0xe8d0f000)) /* TBB, TBH */
        set_indirect(out, BLOCK_JUMP);
    else if (matches(opcode, 0xfff00ff0, 0xfb500f10)) /* BXAUT */
        set_indirect(out, kind_of_move(bits(opcode, 19, 16)));
    else if (matches(opcode, 0xffff2000, 0xe89f0000)) /* CLRM, which looks like an LDM */
        out->kind = BLOCK_PLAIN;
    else if (matches(opcode, 0xffd00000, 0xe8100000) || matches(opcode, 0xffd00000, 0xe9900000))
        set_indirect(out, BLOCK_EXCEPTION_RETURN);      /* RFE */
    else if (matches(opcode, 0xfe508000, 0xe8108000) || /* LDM {pc} */
             matches(opcode, 0xff70f000, 0xf850f000))   /* LDR pc */
        set_indirect(out, kind_of_load(bits(opcode, 19, 16)));
    else if (matches(opcode, 0xffff0fff, 0xee070f95)) /* ISB through CP15 */
        out->kind = BLOCK_BARRIER;
}

bool arm_classify(const uint8_t *code, size_t available, uint64_t address,
                  enum instruction_set mode, struct instruction *instruction)
{
    bool narrow = mode == ARM_T32 && available >= 2 && halfword(code) < FIRST_WIDE_T32;
    *instruction = (struct instruction){.size = narrow ? 2 : 4, .target_mode = mode};
    if (available < instruction->size)
        return false;
    if (mode == ARM_A64)
        decode_a64(word(code), instruction);
    else if (mode == ARM_A32)
        decode_a32(word(code), instruction);
    else if (narrow)
        decode_t32_narrow(halfword(code), instruction);
    else
        decode_t32_wide(halfword(code) << 16 | halfword(code + 2), address, instruction);
    return true;
}

/*
 * Whether a T32 instruction starts at `code`. A halfword that cannot begin a wide instruction must
 * be the end of an instruction. This looks back for one: if an even number of halfwords lies
 * between it and `code`, those are whole wide instructions.
 */
static bool starts_t32_instruction(const uint8_t *code, size_t before)
{
    size_t back = 2;
    while (back <= MIN(before, MAX_LOOK_BACK) && halfword(code - back) >= FIRST_WIDE_T32)
        back += 2;
    return back % 4 == 2;
}

unsigned arm_it_length(uint32_t opcode)
{
    bool is_it = matches(opcode, 0xff00, 0xbf00) && bits(opcode, 3, 0) != 0;
    return is_it ? 4 - (unsigned)__builtin_ctz(opcode) : 0;
}

bool arm_is_under_it(const uint8_t *code, size_t before)
{
    for (size_t back = 2; back <= MIN(before, MAX_IT_REACH); back += 2) {
        unsigned length = arm_it_length(halfword(code - back));
        if (length == 0 || !starts_t32_instruction(code - back, before - back))
            continue;
        unsigned passed = 0;
        for (const uint8_t *at = code - back + 2; at < code; passed++)
            at += halfword(at) < FIRST_WIDE_T32 ? 2 : 4;
        return passed < length;
    }
    return false;
}

uint8_t arm_syscall_before(const uint8_t *code, size_t before, enum instruction_set mode)
{
    if (mode == ARM_T32) {
        bool may_be_svc = before >= 2 && matches(halfword(code - 2), 0xff00, 0xdf00);
        return may_be_svc && starts_t32_instruction(code - 2, before - 2) ? 2 : 0;
    }
    if (before < 4)
        return 0;
    uint32_t opcode = word(code - 4);
    if (mode == ARM_A64)
        return matches(opcode, 0xffe0001f, 0xd4000001) ? 4 : 0;
    return matches(opcode, 0x0f000000, 0x0f000000) && opcode >> 28 != 15 ? 4 : 0;
}
