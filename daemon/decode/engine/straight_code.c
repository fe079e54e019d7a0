#include "daemon/decode/engine/straight_code.h"

#include "daemon/decode/engine/block_scanner.h"

static uint32_t start_of_instruction_at(const struct block *block, uint64_t distance)
{
    uint32_t index = block->instructions - 1U;
    while (block_instruction_start(block, index) > distance)
        index--;
    return block_instruction_start(block, index);
}

bool straight_code_leads_to(struct flow_writer *writer, uint64_t start, uint64_t *end,
                            enum instruction_set mode, bool waits_are_traced)
{
    if (*end - start > STRAIGHT_CODE_MAX_BYTES)
        return false;
    for (uint64_t address = start; address != *end;) {
        const struct mapped_range *range = flow_writer_resolve(writer, address);
        const struct block *block =
            range->image ? block_scanner_natural(range, address, mode, waits_are_traced) : NULL;
        if (!block)
            return true;
        if (*end - address < block->size) {
            *end = address + start_of_instruction_at(block, *end - address);
            return true;
        }
        if (block->kind != BLOCK_PLAIN || block->is_undefined)
            return false;
        address += block->size;
    }
    return true;
}
