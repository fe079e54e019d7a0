/*
 * Where an image's functions begin and end, named or not, and where C++ exceptions land in them.
 * Everything is by file offset. Any thread may ask, once the image is shared.
 *
 * Bounds come from symbols with a size, then .eh_frame, then an architecture's own unwind index,
 * and last symbols with no size. The last two are not exact: linkers merge neighbouring index
 * entries.
 */
#pragma once

#include "daemon/image/image.h"

/* NULL if unknown. A function has one pointer, which lives as long as the image. */
const struct function *image_function_at(const struct image *image, uint64_t offset);

/* The landing pad of the call instruction at the offset; false if it has none. */
bool image_landing_pad(const struct image *image, uint64_t call_offset, uint64_t *pad_offset);
bool image_is_landing_pad(const struct image *image, uint64_t offset);

/* NULL if the code there is not guarded. */
const struct guarded_code *image_guarded_code_at(const struct image *image, uint64_t offset);

/*
 * For whoever loads the image, once it has its symbols, call sites and guarded code. `unwound` has
 * the struct functions that unwind tables describe, in any order, and is sorted here; it may be
 * NULL.
 */
void functions_settle(struct image *image, GArray *unwound);
