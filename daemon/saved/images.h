/* An excerpt's images, as rows of its tables. For workers. */
#pragma once

#include "daemon/saved/rows.h"

/*
 * A new image with no code, which has only the symbols and functions at these offsets. That is all
 * that the stack of a thread that does not run needs. The offsets are sorted in place.
 */
struct image *saved_image_of_names(const struct image *image, GArray *offsets);

/*
 * Adds a row for each of the excerpt's images. Of one that is not `is_reached`, by its index, only
 * the names that other rows use are written.
 */
bool saved_images_write(struct excerpt *excerpt, const bool *is_reached, GError **error);

/* Gives an excerpt from a file its images, from its rows. */
bool saved_images_read(struct excerpt *excerpt, GError **error);
