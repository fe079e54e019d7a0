/*
 * Gives a machine's dsos their images, releases those, and gives them back. A dso that trace has
 * reached keeps an outline, which is part of the profile and counts as profile bytes. The machine
 * does the locking.
 */
#pragma once

#include "daemon/machine/name_table.h"

/* Gives the dso a reference of its own to the image. `build_id` may be NULL. */
bool dso_images_add(struct name_table *names, const char *path, const char *build_id,
                    struct image *image, GError **error);

/* These are as their namesakes in machine.h. */
void dso_images_continue_names(const struct name_table *names, const char *path,
                               const char *build_id, struct image *image);
bool dso_images_renew(struct name_table *names, const char *path, const char *build_id);

/* For a dso that holds an image. Returns its reference to that. */
struct image *dso_images_release(struct name_table *names, struct dso *dso);
