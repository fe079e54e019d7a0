#include "daemon/decode/coresight/etm4/site_blocks.h"

#include "daemon/arch/arm/a64.h"
#include "daemon/arch/arm/instruction.h"

const struct block *site_blocks_before(const struct mapped_range *range, uint64_t address,
                                       bool waits_are_traced, const struct patch_site **site)
{
    const struct block *block = block_scanner_natural(range, address, ARM_A64, waits_are_traced);
    const struct patch_site *first =
        block ? patch_sites_find(&range->image->sites, block->offset, block->size) : NULL;
    *site = first && first->offset == block->offset ? first : NULL;
    if (!first || *site)
        return first ? NULL : block;
    return block_scanner_exact(range, address, first->offset + range->bias, ARM_A64,
                               BLOCK_ENDS_PLAIN);
}

const struct block *site_blocks_of_form(const struct mapped_range *range,
                                        const struct patch_site *site, unsigned form,
                                        bool waits_are_traced)
{
    uint32_t variant = block_scanner_own_variant(ARM_A64, waits_are_traced, form);
    const struct block *block = block_cache_find(&range->image->blocks, site->offset, variant);
    if (block || site->forms[form] == SITE_FORM_UNKNOWN)
        return block;
    uint32_t opcode = GUINT32_TO_LE(site->forms[form]);
    struct block_scan scan = {
        .offset = site->offset, .mode = ARM_A64, .size = sizeof opcode, .count = 1};
    arm_classify((const uint8_t *)&opcode, sizeof opcode, 0, ARM_A64, &scan.last);
    const uint8_t *own = range->segment->bytes + (site->offset - range->segment->offset);
    scan.is_patched = site->forms[form] != a64_load(own);
    bool traced_wait = scan.last.waits && waits_are_traced;
    return block_scanner_add(range, &scan, variant, traced_wait ? BLOCK_BARRIER : scan.last.kind);
}
