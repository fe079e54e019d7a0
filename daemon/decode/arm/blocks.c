#include "daemon/decode/arm/blocks.h"

#include "daemon/decode/arm/opcode.h"
#include "daemon/decode/arm/traits.h"
#include "daemon/image/functions.h"

#include <string.h>

enum {
    MAX_BLOCK_BYTES = 4 * BLOCK_MAX_INSTRUCTIONS,
    /* These are where an exact block has its ending. One is for A64, and the other is not. */
    VARIANT_OF_SITE = 3 << 3,
    VARIANT_OF_EXCEPTION_RETURN = 3 << 3,
    MAX_HANDLER_BYTES = 4096,
    MAX_UNBOUNDED_HANDLER_BYTES = 128,
};

struct scan {
    uint64_t offset;
    enum arm_mode mode;
    uint32_t size;
    uint32_t count;
    bool mixed_sizes;
    bool switches_task;
    struct arm_instruction last;
    uint16_t starts[BLOCK_MAX_INSTRUCTIONS];
};

static const uint8_t *code_at(const struct mapped_range *range, uint64_t offset)
{
    return range->segment->bytes + (offset - range->segment->offset);
}

static bool is_reported(const struct arm_instruction *instruction, bool waits_are_traced)
{
    return instruction->kind != BLOCK_PLAIN || (instruction->waits && waits_are_traced);
}

static bool is_in(const struct function *function, const struct mapped_range *range,
                  uint64_t offset)
{
    return function ? offset - function->offset < function->size
                    : !image_function_at(range->image, offset);
}

/*
 * Reads up to `limit` bytes of one function and, if `natural`, no further than an instruction that
 * is reported.
 */
static void scan_code(struct scan *scan, const struct mapped_range *range, size_t limit,
                      bool natural, bool waits_are_traced)
{
    const uint8_t *code = code_at(range, scan->offset);
    const struct function *function = image_function_at(range->image, scan->offset);
    struct arm_instruction next;
    while (scan->count < BLOCK_MAX_INSTRUCTIONS &&
           is_in(function, range, scan->offset + scan->size) &&
           arm_decode(code + scan->size, limit - scan->size,
                      scan->offset + range->bias + scan->size, scan->mode, &next)) {
        if (natural && next.is_undefined && scan->count > 0)
            break;
        scan->mixed_sizes |= scan->count > 0 && next.size != scan->last.size;
        scan->starts[scan->count++] = (uint16_t)scan->size;
        scan->size += next.size;
        scan->last = next;
        if (natural && (next.is_undefined || is_reported(&next, waits_are_traced)))
            break;
    }
}

/* The IT may be before the block, since an exception can return to what it governs. */
static bool ends_conditionally(const struct mapped_range *range, const struct scan *scan)
{
    if (scan->last.conditional || scan->mode != ARM_T32)
        return scan->last.conditional;
    uint64_t last = scan->offset + scan->size - scan->last.size;
    const struct function *function = image_function_at(range->image, last);
    uint64_t first = MAX(function ? function->offset : 0, range->segment->offset);
    return arm_is_under_it(code_at(range, last), last - first);
}

static const struct block *add_block(const struct mapped_range *range, const struct scan *scan,
                                     uint32_t variant, enum block_kind kind)
{
    size_t starts_size = scan->mixed_sizes ? scan->count * sizeof scan->starts[0] : 0;
    if (budget_is_spent(range->budget, RESOURCE_BLOCK_BYTES))
        return NULL;
    struct block *block = g_malloc0(sizeof *block + starts_size);
    uint32_t last_start = scan->size - scan->last.size;
    block->offset = scan->offset;
    block->size = (uint16_t)scan->size;
    block->instructions = (uint16_t)scan->count;
    block->last_size = scan->last.size;
    block->mixed_sizes = scan->mixed_sizes;
    memcpy(block->starts, scan->starts, starts_size);
    block->is_undefined = scan->count == 1 && scan->last.is_undefined;
    block->variant = variant;
    block->mode = (uint8_t)scan->mode;
    block->kind = (uint8_t)kind;
    block->is_branch = kind != BLOCK_PLAIN && kind != BLOCK_BARRIER;
    block->indirect = block->is_branch && scan->last.indirect;
    block->conditional = block->is_branch && ends_conditionally(range, scan);
    block->target = (int32_t)last_start + scan->last.target;
    block->target_mode = (uint8_t)scan->last.target_mode;
    uint64_t address = scan->offset + range->bias;
    block->after_syscall = arm_syscall_before_address(range, address, scan->mode) != 0;
    block->after_call = arm_is_after_call(range, address, scan->mode);
    block->switches_stack = scan->switches_task;
    if (block->indirect && (kind == BLOCK_JUMP || kind == BLOCK_RETURN)) {
        block->may_return = arm_jump_may_return(range, address + last_start, scan->mode);
        block->switches_stack =
            arm_switches_stack(range, address, address + last_start, scan->mode);
    }
    block->symbol = image_symbol_at(range->image, scan->offset);
    return block_cache_add(&range->image->blocks, block, sizeof *block + starts_size,
                           range->budget);
}

const struct block *arm_natural_block(const struct mapped_range *range, uint64_t address,
                                      enum arm_mode mode, bool waits_are_traced)
{
    uint64_t offset = address - range->bias;
    uint32_t variant = arm_natural_variant(mode, waits_are_traced);
    const struct block *block = block_cache_find(&range->image->blocks, offset, variant);
    if (!block) {
        /* Other processes may map more of the segment than this one, so the range is no limit. */
        struct scan scan = {.offset = offset, .mode = mode};
        scan_code(&scan, range, range->segment->offset + range->segment->size - offset, true,
                  waits_are_traced);
        if (scan.count == 0)
            return NULL;
        bool traced_wait = scan.last.waits && waits_are_traced;
        block = add_block(range, &scan, variant, traced_wait ? BLOCK_BARRIER : scan.last.kind);
    }
    if (!block || mapped_range_holds(range, address + block->size - 1))
        return block;
    return arm_exact_block(range, address, address + block->size, mode, ARM_ENDS_PLAIN);
}

static enum block_kind kind_of_ending(struct scan *scan, enum arm_ending ending)
{
    if (ending != ARM_ENDS_IN_BRANCH)
        return ending == ARM_ENDS_PLAIN ? BLOCK_PLAIN : BLOCK_BARRIER;
    if (scan->last.kind != BLOCK_PLAIN && scan->last.kind != BLOCK_BARRIER)
        return scan->last.kind;
    scan->last.indirect = true; /* only OpenCSD takes it for a branch, so its target is not known */
    return BLOCK_JUMP;
}

const struct block *arm_exact_block(const struct mapped_range *range, uint64_t address,
                                    uint64_t end, enum arm_mode mode, enum arm_ending ending)
{
    uint64_t room = MIN(range->size - (address - range->start), MAX_BLOCK_BYTES);
    if (end - address > room)
        ending = ARM_ENDS_PLAIN;
    uint32_t limit = (uint32_t)MIN(end - address, room);
    if (limit == 0)
        return NULL;
    uint64_t offset = address - range->bias;
    uint32_t variant = (uint32_t)mode | (uint32_t)ending << 3 | limit << 5;
    const struct block *block = block_cache_find(&range->image->blocks, offset, variant);
    if (block)
        return block;
    struct scan scan = {.offset = offset, .mode = mode};
    scan_code(&scan, range, limit, false, false);
    if (scan.count == 0)
        return NULL;
    return add_block(range, &scan, variant,
                     kind_of_ending(&scan, scan.size == limit ? ending : ARM_ENDS_PLAIN));
}

const struct block *arm_block_before_site(const struct mapped_range *range, uint64_t address,
                                          bool waits_are_traced, const struct patch_site **site)
{
    const struct block *block = arm_natural_block(range, address, ARM_A64, waits_are_traced);
    const struct patch_site *first =
        block ? patch_sites_find(&range->image->sites, block->offset, block->size) : NULL;
    *site = first && first->offset == block->offset ? first : NULL;
    if (!first || *site)
        return first ? NULL : block;
    return arm_exact_block(range, address, first->offset + range->bias, ARM_A64, ARM_ENDS_PLAIN);
}

const struct block *arm_site_block(const struct mapped_range *range, const struct patch_site *site,
                                   unsigned form, bool waits_are_traced)
{
    uint32_t variant = arm_natural_variant(ARM_A64, waits_are_traced) | VARIANT_OF_SITE | form << 5;
    const struct block *block = block_cache_find(&range->image->blocks, site->offset, variant);
    if (block || site->forms[form] == SITE_FORM_UNKNOWN)
        return block;
    uint32_t opcode = GUINT32_TO_LE(site->forms[form]);
    struct scan scan = {.offset = site->offset, .mode = ARM_A64, .size = sizeof opcode, .count = 1};
    arm_decode((const uint8_t *)&opcode, sizeof opcode, 0, ARM_A64, &scan.last);
    bool traced_wait = scan.last.waits && waits_are_traced;
    return add_block(range, &scan, variant, traced_wait ? BLOCK_BARRIER : scan.last.kind);
}

/* Whether the function that the block is in has an MSR to PSP or PSP_NS. */
static bool sets_process_stack(const struct mapped_range *range, const struct block *block)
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
        const uint8_t *code = code_at(range, at);
        struct arm_instruction instruction;
        if (!function && at < block->offset && arm_decode(code, 4, 0, ARM_T32, &instruction) &&
            instruction.kind == BLOCK_RETURN)
            sets = false; /* that was another function */
        sets |= matches(halfword(code) << 16 | halfword(code + 2), 0xfff0ff7f, 0xf3808809);
    }
    return sets;
}

const struct block *arm_exception_return_block(const struct mapped_range *range,
                                               const struct block *block, enum arm_task task)
{
    if (block->mode != ARM_T32)
        return NULL;
    uint32_t variant = ARM_T32 | VARIANT_OF_EXCEPTION_RETURN | (block->size << 2 | task) << 5;
    const struct block *found = block_cache_find(&range->image->blocks, block->offset, variant);
    if (found)
        return found;
    struct scan scan = {.offset = block->offset, .mode = ARM_T32};
    scan_code(&scan, range, block->size, false, false);
    if (scan.size != block->size)
        return NULL;
    scan.last.indirect = true;
    scan.switches_task =
        task == ARM_TASK_BY_CODE ? sets_process_stack(range, block) : task == ARM_ANOTHER_TASK;
    return add_block(range, &scan, variant, BLOCK_EXCEPTION_RETURN);
}
