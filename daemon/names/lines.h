/* Source lines, from a helper for each image in use. Workers only. */
#pragma once

#include "daemon/image/image.h"

/*
 * Gives the frames at a file offset, as SERVICE_LINES replies them, or none. Returns false if no
 * helper could start, in which case the answer must not be cached. The image must have its
 * debug_info.
 */
bool lines_find(struct image *image, uint64_t offset, GString *frames);

/*
 * Groups a block's instructions by source line and inlined frames. shares[i] becomes the size of
 * the group if instruction i is its first, and else 0. The image must have its debug_info.
 */
void lines_share_block(struct image *image, const struct block *block,
                       uint8_t shares[BLOCK_MAX_INSTRUCTIONS]);
