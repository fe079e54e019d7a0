#include "daemon/arch/arm/traits.h"

#include "daemon/arch/arm/opcode.h"
#include "daemon/image/functions.h"
#include "daemon/image/go_roles.h"

enum {
    /* How many bytes to look back from a branch: more than it takes to restore every register. */
    SWITCH_REACH = 256,
    RETURN_REACH = 128,
    A64_SP = 31,
    A64_FP = 29,
    SP = 13,
    MAX_HANDLER_BYTES = 4096,
    MAX_UNBOUNDED_HANDLER_BYTES = 128,
};

static const uint8_t *code_at(const struct mapped_range *range, uint64_t address)
{
    return range->segment->bytes + (address - range->bias - range->segment->offset);
}

/* How much of the segment lies before the address; 0 if the address is past the segment's end. */
static size_t bytes_before(const struct mapped_range *range, uint64_t address)
{
    uint64_t count = address - range->bias - range->segment->offset;
    return count <= range->segment->size ? count : 0;
}

uint8_t arm_call_before_address(const struct mapped_range *range, uint64_t address,
                                enum instruction_set mode, uint64_t *target)
{
    for (uint8_t size = 4; size >= (mode == ARM_T32 ? 2 : 4); size /= 2) {
        struct instruction call;
        if (bytes_before(range, address) >= size &&
            arm_classify(code_at(range, address - size), size, address - size, mode, &call) &&
            call.size == size && call.kind == BLOCK_CALL) {
            *target = call.indirect ? 0 : address - size + (uint64_t)call.target;
            return size;
        }
    }
    return 0;
}

uint8_t arm_syscall_before_address(const struct mapped_range *range, uint64_t address,
                                   enum instruction_set mode)
{
    return arm_syscall_before(code_at(range, address), bytes_before(range, address), mode);
}

/* A wide T32 instruction has its first halfword in the upper 16 bits. */
static uint32_t opcode_at(const uint8_t *code, enum instruction_set mode)
{
    if (mode != ARM_T32)
        return word(code);
    return halfword(code) < 0xe800 ? halfword(code) : halfword(code) << 16 | halfword(code + 2);
}

bool arm_is_after_call(const struct mapped_range *range, uint64_t address,
                       enum instruction_set mode)
{
    uint64_t target = 0;
    if (arm_call_before_address(range, address, mode, &target) == 0)
        return false;
    const struct function *function = image_function_at(range->image, address - range->bias);
    return !function || function->offset != address - range->bias;
}

/* Whether the code just before an A64 return computes its target, as thunks and unwinders do. */
static bool a64_redirects_return(const struct mapped_range *range, uint64_t address)
{
    size_t reach = MIN(RETURN_REACH, bytes_before(range, address));
    for (size_t back = 4; back <= reach; back += 4) {
        const uint8_t *code = code_at(range, address - back);
        uint32_t opcode = word(code);
        struct instruction instruction;
        if (!arm_classify(code, 4, address - back, ARM_A64, &instruction) ||
            (instruction.kind != BLOCK_PLAIN && instruction.kind != BLOCK_BARRIER))
            break;
        if (matches(opcode, 0xffe0ffff, 0xaa0003fe) || /* MOV x30 */
            matches(opcode, 0xff80001f, 0x9100001e) || /* ADD x30 (immediate) */
            matches(opcode, 0x9f00001f, 0x1000001e) || /* ADR x30 */
            opcode == 0x8b2463ff) /* ADD sp, sp, x4: GCC's __builtin_eh_return */
            return true;
        if (matches(opcode, 0x0e40001f, 0x0840001e) || /* a load of x30 */
            matches(opcode, 0xfe407c00, 0xa8407800))   /* LDP's second register */
            break;
    }
    return false;
}

/* Whether a return uses the saved return address, and not one that the code before it has set. */
static bool is_plain_return(const struct mapped_range *range, uint64_t address,
                            enum instruction_set mode)
{
    if (mode == ARM_A64)
        return !arm_returns_by_other_register(range, address) &&
               !a64_redirects_return(range, address);
    size_t size = mode == ARM_T32 ? 2 : 4;
    if (bytes_before(range, address) < size)
        return true;
    const uint8_t *before = code_at(range, address - size);
    return mode == ARM_T32 ? !matches(halfword(before), 0xff87, 0x4686) /* MOV lr */
                           : !matches(word(before), 0x0ffffff0, 0x01a0e000);
}

/* Whether a jump has a form that is also used to return. */
static bool may_be_return(uint32_t opcode, enum instruction_set mode)
{
    if (mode == ARM_A64)
        return opcode == 0xd61f03c0; /* BR x30 */
    /* BX, or LDM {pc} */
    if (mode == ARM_A32)
        return matches(opcode, 0x0ffffff0, 0x012fff10) || matches(opcode, 0x0e108000, 0x08108000);
    return matches(opcode, 0xffffff80, 0x4700) || matches(opcode, 0xfe508000, 0xe8108000);
}

/* What an instruction does that bears on where the stack pointer comes from. */
struct assignment {
    enum {
        ASSIGNS_NOTHING,
        ASSIGNS_NEARBY,
        ASSIGNS_ANYTHING
    } kind;
    uint32_t to;
    uint32_t from; /* for ASSIGNS_NEARBY: `to` becomes this register, perhaps with an offset */
};

static struct assignment a64_assignment(uint32_t opcode)
{
    if (matches(opcode, 0xbf800000, 0x91000000) || /* ADD, SUB (immediate), and so MOV sp */
        matches(opcode, 0xbfe00000, 0x8b200000) || /* ADD, SUB (extended register) */
        matches(opcode, 0xff800000, 0x92000000))   /* AND (immediate) */
        return (struct assignment){ASSIGNS_NEARBY, bits(opcode, 4, 0), bits(opcode, 9, 5)};
    /* Loads. Here 31 is the zero register. */
    if (matches(opcode, 0x0e400000, 0x08400000) && bits(opcode, 4, 0) != A64_SP)
        return (struct assignment){ASSIGNS_ANYTHING, bits(opcode, 4, 0), 0};
    return (struct assignment){0};
}

static struct assignment a32_assignment(uint32_t opcode)
{
    uint32_t to = bits(opcode, 15, 12);
    if (matches(opcode, 0x0fe00ff0, 0x01a00000)) /* MOV */
        return (struct assignment){ASSIGNS_NEARBY, to, bits(opcode, 3, 0)};
    if (matches(opcode, 0x0de00000, 0x00400000) || matches(opcode, 0x0de00000, 0x00800000))
        return (struct assignment){ASSIGNS_NEARBY, to, bits(opcode, 19, 16)}; /* SUB, ADD */
    if (matches(opcode, 0x0e102000, 0x08102000)) /* LDM {sp}, as APCS does from its frame */
        return (struct assignment){ASSIGNS_NEARBY, SP, bits(opcode, 19, 16)};
    if (matches(opcode, 0x0c500000, 0x04100000)) /* LDR */
        return (struct assignment){ASSIGNS_ANYTHING, to, 0};
    return (struct assignment){0};
}

static struct assignment t32_assignment(uint32_t opcode)
{
    if (matches(opcode, 0xffffff00, 0x4600)) /* MOV */
        return (struct assignment){ASSIGNS_NEARBY, bits(opcode, 7, 7) << 3 | bits(opcode, 2, 0),
                                   bits(opcode, 6, 3)};
    if (matches(opcode, 0xfffff800, 0x1800)) /* ADDS, SUBS */
        return (struct assignment){ASSIGNS_NEARBY, bits(opcode, 2, 0), bits(opcode, 5, 3)};
    uint32_t operation = opcode & 0xfbe08000;
    if (operation == 0xf1000000 || operation == 0xf1a00000 || operation == 0xf2000000 ||
        operation == 0xf2a00000) /* ADD, SUB, ADDW, SUBW */
        return (struct assignment){ASSIGNS_NEARBY, bits(opcode, 11, 8), bits(opcode, 19, 16)};
    if (matches(opcode, 0xff700000, 0xf8500000)) /* LDR */
        return (struct assignment){ASSIGNS_ANYTHING, bits(opcode, 15, 12), 0};
    return (struct assignment){0};
}

/*
 * Updates `sums`: the A64 registers that hold the sum of two others, as a jump table's target does.
 */
static uint32_t update_sums(uint32_t sums, uint32_t opcode, struct assignment assignment)
{
    if (matches(opcode, 0xff000000, 0x8b000000)) /* ADD (shifted or extended register) */
        return sums | 1U << bits(opcode, 4, 0);
    return assignment.kind == ASSIGNS_NOTHING ? sums : sums & ~(1U << assignment.to);
}

static bool jumps_by_table(uint32_t opcode, enum instruction_set mode, uint32_t sums)
{
    if (mode == ARM_A64)
        return matches(opcode, 0xfffffc1f, 0xd61f0000) && sums >> bits(opcode, 9, 5) & 1; /* BR */
    if (mode == ARM_T32)
        return matches(opcode, 0xfff0ffe0, 0xe8d0f000); /* TBB, TBH */
    /* LDR or ADD of pc, with an index */
    return matches(opcode, 0x0ff0fff0, 0x0790f100) || matches(opcode, 0x0ffffff0, 0x008ff100);
}

/*
 * Whether the code that leads straight to the indirect branch sets the stack pointer to something
 * that does not come from this stack. An instruction is known to start at `known_start`, which is
 * not after the branch.
 */
static bool switches_stack(const struct mapped_range *range, uint64_t known_start, uint64_t address,
                           enum instruction_set mode)
{
    const struct function *function = image_function_at(range->image, address - range->bias);
    /*
     * Go's runtime often moves to the thread's own stack and back. goroutines.c in replay handles
     * its real switches.
     */
    enum go_role role = symbol_go_role(image_symbol_at(range->image, address - range->bias));
    if (role != GO_NONE && role != GO_ENTER)
        return false;
    size_t reach = function ? address - range->bias - function->offset : SIZE_MAX;
    if (reach > MIN(SWITCH_REACH, bytes_before(range, address)))
        reach = mode == ARM_T32 ? address - known_start
                                : MIN(SWITCH_REACH, bytes_before(range, address));
    uint32_t sp = mode == ARM_A64 ? A64_SP : SP;
    /* A bit for each register that points into this stack. Frame pointers are assumed to. */
    uint32_t all_here = 1U << sp | (mode == ARM_A64 ? 1U << A64_FP : 1U << 7 | 1U << 11);
    uint32_t here = all_here;
    uint32_t sums = 0;
    struct instruction instruction;
    for (uint64_t at = address - (mode == ARM_T32 ? reach : reach & ~(size_t)3); at <= address;
         at += instruction.size) {
        size_t available = range->segment->size - bytes_before(range, at);
        if (!arm_classify(code_at(range, at), available, at, mode, &instruction))
            break;
        uint32_t opcode = opcode_at(code_at(range, at), mode);
        struct assignment assignment = mode == ARM_A64   ? a64_assignment(opcode)
                                       : mode == ARM_A32 ? a32_assignment(opcode)
                                                         : t32_assignment(opcode);
        if (assignment.kind == ASSIGNS_NEARBY && here >> assignment.from & 1)
            here |= 1U << assignment.to;
        else if (assignment.kind != ASSIGNS_NOTHING)
            here &= ~(1U << assignment.to) | (all_here & ~(1U << sp));
        if (mode == ARM_A64 && matches(opcode, 0xfe400000, 0xa8400000)) /* LDP's second register */
            here &= ~(1U << bits(opcode, 14, 10)) | all_here;
        /* Leaving the scope of a variable-length array also restores sp, but in one stack. */
        if (at == address)
            return !(here >> sp & 1) && !jumps_by_table(opcode, mode, sums);
        sums = update_sums(sums, opcode, assignment);
        bool leaves = instruction.kind != BLOCK_PLAIN && instruction.kind != BLOCK_BARRIER &&
                      !instruction.conditional;
        if (leaves)
            here = all_here;
    }
    return false;
}

bool arm_returns_by_other_register(const struct mapped_range *range, uint64_t address)
{
    const struct segment *segment = range->segment;
    uint32_t opcode = word(segment->bytes + (address - range->bias - segment->offset));
    return matches(opcode, 0xfffffc1f, 0xd65f0000) && bits(opcode, 9, 5) != 30;
}

/* The IT may be before the block, since an exception can return into the middle of an IT block. */
static bool ends_under_it(const struct mapped_range *range, const struct block *block)
{
    uint64_t last = block_last_offset(block);
    const struct function *function = image_function_at(range->image, last);
    uint64_t first = MAX(function ? function->offset : 0, range->segment->offset);
    return arm_is_under_it(code_at(range, last + range->bias), last - first);
}

void arm_describe_block(const struct mapped_range *range, struct block *block)
{
    enum instruction_set mode = block->mode;
    uint64_t start = block->offset + range->bias;
    uint64_t last = block_last_offset(block) + range->bias;
    block->after_syscall = arm_syscall_before_address(range, start, mode) != 0;
    block->after_call = arm_is_after_call(range, start, mode);
    if (mode == ARM_T32 && block->is_branch && !block->conditional)
        block->conditional = ends_under_it(range, block);
    /*
     * In T32 any branch may fall through, since data among the code can hide its IT from us. Also,
     * some cores report a branch to the next instruction as not taken.
     */
    block->may_fall_through |=
        mode == ARM_T32 || (!block->indirect && block->target == block->size);
    if (!block->indirect || (block->kind != BLOCK_JUMP && block->kind != BLOCK_RETURN))
        return;
    if (block->kind == BLOCK_JUMP)
        block->may_be_return = may_be_return(opcode_at(code_at(range, last), mode), mode);
    else
        block->is_plain_return = is_plain_return(range, last, mode);
    block->switches_stack = switches_stack(range, start, last, mode);
}

bool arm_sets_process_stack(const struct mapped_range *range, const struct block *block)
{
    const struct segment *segment = range->segment;
    const struct function *function = image_function_at(range->image, block->offset);
    uint64_t end = block->offset + block->size;
    uint64_t start = end - MIN(end - segment->offset,
                               function ? MAX_HANDLER_BYTES : MAX_UNBOUNDED_HANDLER_BYTES);
    if (function) {
        start = MAX(start, function->offset);
        end = MIN(function->offset + function->size, end + MAX_HANDLER_BYTES);
        end = MIN(end, segment->offset + segment->size);
    }
    bool sets = false;
    for (uint64_t at = start; at + 4 <= end; at += 2) {
        const uint8_t *code = code_at(range, at + range->bias);
        struct instruction instruction;
        if (!function && at < block->offset && arm_classify(code, 4, 0, ARM_T32, &instruction) &&
            instruction.kind == BLOCK_RETURN)
            sets = false; /* that was another function */
        sets |= matches(halfword(code) << 16 | halfword(code + 2), 0xfff0ff7f, 0xf3808809);
    }
    return sets;
}
