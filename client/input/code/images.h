/*
 * Finds the ELF file for each mapping, and sends it, with its debug file if it has one. A file is
 * sent again only if the daemon has released it.
 *
 * It tries the places of places.h in order, and takes the first file with the right build ID.
 * Failing that, it starts a download and goes on, whether or not trace will reach the file. A
 * failed download is not repeated. The daemon takes a debug file only together with its program, so
 * a program is held back while its debug file is downloaded. Only the feed's thread may call.
 */
#pragma once

#include "client/input/code/places.h"
#include "client/input/common/feed.h"

struct images;

/* Borrows both arguments. */
struct images *images_new(struct feed *feed, const struct traced_machine *machine);
void images_free(struct images *images);

/* Call before mapping anything, whenever the sideband watermark may have risen. */
void images_begin_round(struct images *images);

/*
 * Sends an mmap record. Its image is sent first, unless that needs a download. A missing image is
 * not an error here: the daemon reports it if trace reaches that code. `inode` may be 0.
 */
bool images_map(struct images *images, enum image_kind kind, struct auxtrace_sideband record,
                uint64_t inode, GError **error);

/*
 * Sends the images whose downloads have ended. Call it before sending what needs their code. If the
 * input is a file, this waits for all downloads. For a pipe it waits only briefly: see
 * wait_limit.h.
 */
bool images_collect(struct images *images, GError **error);
