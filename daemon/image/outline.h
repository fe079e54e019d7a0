/*
 * An outline is what stays of an image that has been released: its layout, and the symbols and
 * functions that were looked up in it. That is all that a profile or a stack needs for its names.
 *
 * It is an image itself, so names are found in it as usual. It has no code, DWARF or blocks, and is
 * not in the registry. Any thread may call.
 */
#pragma once

#include "daemon/image/image.h"

/* It also has the names of `earlier`, which is NULL or an outline that the image has replaced. */
struct image *outline_new(const struct image *image, const struct image *earlier);

/* Roughly how much memory it holds, with its kept names. */
uint64_t outline_size(const struct image *outline);

/* Whether the image has the outline's build ID and segments, and so may be of the same code. */
bool outline_has_layout_of(const struct image *outline, const struct image *image);

/* Whether it also has all the outline's symbols and functions. */
bool outline_has_names_of(const struct image *outline, const struct image *image);
