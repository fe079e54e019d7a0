/* Has a worker make room for an image, by releasing idle ones of its user's open captures. */
#pragma once

#include "daemon/capture/capture.h"
#include "daemon/server/transport/mailbox.h"

/*
 * Takes the array, and a reference to each capture in it. The first is the one that the image is
 * for. `on_end` is called on the event loop, with that capture's id.
 */
void image_room_seek(GPtrArray *captures, struct mailbox *mailbox,
                     void (*on_end)(void *user_data, uint64_t id, enum image_room room),
                     void *user_data);
