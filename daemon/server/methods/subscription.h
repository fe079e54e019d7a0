/*
 * Carries a subscriber's batches from workers to a client's socket, for Subscribe and Watch. It
 * ends a subscriber that has stalled. For the event loop, unless a call says otherwise.
 */
#pragma once

#include "daemon/render/shared_slots.h"
#include "daemon/server/captures/attachments.h"
#include "daemon/server/captures/span_query.h"
#include "daemon/server/methods/fields.h"

/* A method puts this first in a struct of its own, which the subscriber's last release frees. */
struct subscription {
    struct subscriber subscriber; /* first, so that its pointer is the subscription's */
    struct shared_slots *slots;   /* or NULL */
    struct mailbox *mailbox;
    struct call *call;         /* NULL once it has ended */
    struct span_query history; /* the method sets its span and `wants_open` */
    /* The new parameters of a reply that has no batch. */
    json_t *(*make_empty_reply)(struct subscription *subscription);

    /* The rest is private. */
    struct send_queue *send_queue;
    atomic_bool wake_is_posted;
    atomic_bool is_overrun; /* a batch found no room, so it must end */
    struct attachment attachment;
};

/* It must be zeroed. It reads how the caller wants to be waited for. */
void subscription_init(struct subscription *subscription, struct call *call, struct fields *fields,
                       const struct subscriber_methods *methods);

/* For the subscriber's methods. Any thread may call. */
void subscription_deliver(struct sample_batch *batch);
void subscription_release_parts(struct subscription *subscription);

/* Settles and frees a batch that is not to be delivered. Any thread may call. */
void subscription_discard(struct sample_batch *batch);

/* If there is no memory to share, the first reply has no descriptor, and all else is as usual. */
void subscription_share_memory(struct subscription *subscription);

/* One of these starts it, and takes the call unless it fails. The first follows the live passes. */
bool subscription_follow(struct subscription *subscription, struct capture_list *captures,
                         const GArray *choices, GError **error);
void subscription_read_history(struct subscription *subscription, struct capture_list *captures,
                               const GArray *choices);

/* Gives up the reference that it began with, and returns the call, for the caller to end. */
struct call *subscription_end(struct subscription *subscription);
