/* Ties subscribers to the captures that they follow, as those come and go. For the event loop. */
#pragma once

#include "daemon/server/captures/capture_list.h"

/* Its owner keeps it until attachment_stop(). */
struct attachment {
    struct subscriber *subscriber;
    /* It must miss no trace from this time on; -1 if it takes whatever comes. */
    int64_t needs_from;
    /* The last of the chosen captures has ended. It must call attachment_stop(). */
    void (*on_finished)(struct attachment *attachment, struct capture_entry *entry);

    /* The rest is private. */
    struct capture_listener listener;
    struct capture_list *captures;
    struct identity identity;
    GArray *targets; /* empty if it follows all */
};

/*
 * Sends `first_reply`, which it takes, and follows the chosen captures. A name means the open
 * capture of that name, or else the next to be opened. `on_finished` may be called before it
 * returns. If it fails, nothing is delivered to the subscriber any more.
 */
bool attachment_start(struct attachment *attachment, struct capture_list *captures,
                      const GArray *choices, struct call *call, json_t *first_reply,
                      GError **error);
void attachment_stop(struct attachment *attachment);

/* Call when its captures no longer have to wait for its subscriber. */
void attachment_wake(const struct attachment *attachment);
