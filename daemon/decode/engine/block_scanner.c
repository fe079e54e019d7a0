#include "daemon/decode/engine/block_scanner.h"

#include "daemon/arch/arch.h"
#include "daemon/image/functions.h"

G_STATIC_ASSERT(INSTRUCTION_SET_COUNT <= 1 << VARIANT_MODE_BITS);

static bool is_reported(const struct instruction *instruction, bool waits_are_traced)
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
static void scan_code(struct block_scan *scan, const struct mapped_range *range, size_t limit,
                      bool natural, bool waits_are_traced)
{
    const struct arch *arch = arch_of(scan->mode);
    const uint8_t *code = range->segment->bytes + (scan->offset - range->segment->offset);
    const struct function *function = scan->function =
        image_function_at(range->image, scan->offset);
    struct instruction next;
    while (scan->count < BLOCK_MAX_INSTRUCTIONS &&
           is_in(function, range, scan->offset + scan->size) &&
           arch->classify(code + scan->size, limit - scan->size,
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

void block_scanner_read(struct block_scan *scan, const struct mapped_range *range, size_t size)
{
    scan_code(scan, range, size, false, false);
}

const struct block *block_scanner_add(const struct mapped_range *range,
                                      const struct block_scan *scan, uint32_t variant,
                                      enum block_kind kind)
{
    if (!block_cache_has_room(range->budget))
        return NULL;
    struct block *block = &(struct block){0};
    uint32_t last_start = scan->size - scan->last.size;
    block->offset = scan->offset;
    block->size = (uint16_t)scan->size;
    block->instructions = (uint16_t)scan->count;
    block->last_size = scan->last.size;
    block->mixed_sizes = scan->mixed_sizes;
    block->is_undefined = scan->count == 1 && scan->last.is_undefined;
    block->variant = variant;
    block->mode = (uint8_t)scan->mode;
    block->kind = (uint8_t)kind;
    block->is_branch = kind != BLOCK_PLAIN && kind != BLOCK_BARRIER;
    block->indirect = block->is_branch && scan->last.indirect;
    block->conditional = block->is_branch && scan->last.conditional;
    block->may_fall_through = !block->is_branch || block->conditional;
    block->target = last_start + scan->last.target;
    block->target_mode = (uint8_t)scan->last.target_mode;
    block->switches_stack = scan->switches_stack;
    arch_of(scan->mode)->describe_block(range, block);
    if (scan->is_patched) /* these traits came from the image's instruction, which did not run */
        block->may_be_return = block->is_plain_return = false;
    block->symbol = image_symbol_at(range->image, scan->offset);
    block->function = scan->function ?: image_function_at(range->image, scan->offset);
    return block_cache_add(&range->image->blocks, block, scan->starts, range->budget);
}

const struct block *block_scanner_natural(const struct mapped_range *range, uint64_t address,
                                          enum instruction_set mode, bool waits_are_traced)
{
    uint64_t offset = address - range->bias;
    uint32_t variant = block_scanner_natural_variant(mode, waits_are_traced);
    const struct block *block = block_cache_find(&range->image->blocks, offset, variant);
    if (!block) {
        /* Other processes may map more of the segment than this one, so the range is no limit. */
        struct block_scan scan = {.offset = offset, .mode = mode};
        scan_code(&scan, range, range->segment->offset + range->segment->size - offset, true,
                  waits_are_traced);
        if (scan.count == 0)
            return NULL;
        bool traced_wait = scan.last.waits && waits_are_traced;
        block =
            block_scanner_add(range, &scan, variant, traced_wait ? BLOCK_BARRIER : scan.last.kind);
    }
    if (!block || mapped_range_holds(range, address + block->size - 1))
        return block;
    return block_scanner_exact(range, address, address + block->size, mode, BLOCK_ENDS_PLAIN);
}

static enum block_kind kind_of_ending(struct block_scan *scan, enum block_ending ending)
{
    if (ending != BLOCK_ENDS_IN_BRANCH)
        return ending == BLOCK_ENDS_PLAIN ? BLOCK_PLAIN : BLOCK_BARRIER;
    if (scan->last.kind != BLOCK_PLAIN && scan->last.kind != BLOCK_BARRIER)
        return scan->last.kind;
    scan->last.indirect = true; /* only the decoder sees a branch, so the target is not known */
    return BLOCK_JUMP;
}

const struct block *block_scanner_exact(const struct mapped_range *range, uint64_t address,
                                        uint64_t end, enum instruction_set mode,
                                        enum block_ending ending)
{
    uint64_t largest = (uint64_t)arch_of(mode)->max_instruction_size * BLOCK_MAX_INSTRUCTIONS;
    uint64_t room = MIN(range->size - (address - range->start), largest);
    if (end - address > room)
        ending = BLOCK_ENDS_PLAIN;
    uint32_t limit = (uint32_t)MIN(end - address, room);
    if (limit == 0)
        return NULL;
    uint64_t offset = address - range->bias;
    uint32_t variant = (uint32_t)mode | (limit << VARIANT_ENDING_BITS | ending)
                                            << VARIANT_NATURAL_BITS;
    const struct block *block = block_cache_find(&range->image->blocks, offset, variant);
    if (block)
        return block;
    struct block_scan scan = {.offset = offset, .mode = mode};
    block_scanner_read(&scan, range, limit);
    if (scan.count == 0)
        return NULL;
    return block_scanner_add(range, &scan, variant,
                             kind_of_ending(&scan, scan.size == limit ? ending : BLOCK_ENDS_PLAIN));
}
