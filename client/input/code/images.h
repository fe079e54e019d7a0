/* Finds the ELF files that hold mapped code, and sends each once. One thread: the feed's. */
#pragma once

#include "client/input/code/places.h"
#include "client/input/common/feed.h"

struct images;

/* Borrows both arguments. */
struct images *images_new(struct feed *feed, const struct traced_machine *machine);
void images_free(struct images *images);

/*
 * Sends an mmap record, after its image unless that needs a download. Finding no good file is not a
 * failure: the daemon reports it if trace goes there. `inode` may be 0.
 */
bool images_map(struct images *images, enum image_kind kind, struct auxtrace_sideband record,
                uint64_t inode, GError **error);

/*
 * Sends the images whose downloads have ended. Call it before sending what needs their code. For a
 * file it waits for them all, and for a pipe only briefly.
 */
bool images_collect(struct images *images, GError **error);
