/* Ties subscribers to the captures that they follow, as those come and go. For the event loop. */
#pragma once

#include "daemon/server/captures/capture_list.h"

/* Its owner keeps it until attachment_stop(). */
struct attachment {
    struct subscriber *subscriber;

    /* The last of the chosen captures has ended. It must call attachment_stop(). */
    void (*on_finished)(struct attachment *attachment, struct capture_entry *entry);
    /* Likewise, if a capture that it has waited for cannot be followed. It takes the error. */
    void (*on_refused)(struct attachment *attachment, GError *error);

    /* The rest is private. */
    struct capture_listener listener;
    struct capture_list *captures;
    struct identity identity;
    GArray *targets; /* empty if it follows all; NULL unless it has been started */
};

/*
 * Sends `first_reply`, which it takes, and follows the chosen captures. A name means the open
 * capture of that name, or else the next to be opened. `on_finished` may be called before it
 * returns.
 */
bool attachment_start(struct attachment *attachment, struct capture_list *captures,
                      const GArray *choices, struct call *call, json_t *first_reply,
                      GError **error);
void attachment_stop(struct attachment *attachment);

/* Call when its captures no longer have to wait for its subscriber. */
void attachment_wake(const struct attachment *attachment);
