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

/* NULL if unknown. A function has one pointer, which lives as long as the kept names. */
const struct function *image_function_at(const struct image *image, uint64_t offset);

/* The landing pad of the call instruction at the offset; false if it has none. */
bool image_landing_pad(const struct image *image, uint64_t call_offset, uint64_t *pad_offset);
bool image_is_landing_pad(const struct image *image, uint64_t offset);

/* The struct catch_range that holds the offset, or NULL. */
const struct catch_range *image_catch_range_at(const struct image *image, uint64_t offset);

/*
 * The loader calls this once the image has its symbols, call sites and catch ranges. `unwound` is
 * an array of struct function from the unwind tables, or NULL. It is sorted in place.
 */
void functions_settle(struct image *image, GArray *unwound);
