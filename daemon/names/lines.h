/* Source lines, from a helper for each image in use. Workers only. */
#pragma once

#include "daemon/image/image.h"

/*
 * Gives the frames at a file offset as SERVICE_LINES does, or none. Returns false if that may be
 * different later, because no helper could start. The image must have its debug_info.
 */
bool lines_find(struct image *image, uint64_t offset, GString *frames);
