/* The blocks of an arm64 kernel around its patch sites. See block_scanner.h for the rules. */
#pragma once

#include "daemon/decode/engine/block_scanner.h"

/*
 * The natural A64 block at the address, cut short before any patch site. If a site is at the
 * address itself, this sets *site and returns NULL.
 */
const struct block *site_blocks_before(const struct mapped_range *range, uint64_t address,
                                       bool waits_are_traced, const struct patch_site **site);

/* The site's one instruction, in one of its forms. NULL for SITE_FORM_UNKNOWN. */
const struct block *site_blocks_of_form(const struct mapped_range *range,
                                        const struct patch_site *site, unsigned form,
                                        bool waits_are_traced);
