/*
 * The pushes that the server has not yet taken. It sends them in order, tries again after a failure
 * that may pass, and says on standard error what it drops. One thread: the event loop's.
 */
#pragma once

#include "client/forward/poster.h"
#include "client/forward/push.h"

typedef struct outbox Outbox;

struct outbox_settings {
    struct destination destination;
    size_t max_bytes;
    double first_delay; /* seconds; it doubles with each failure */
};

struct tally {
    int64_t pushes;
    int64_t instructions;
};

struct accounts {
    struct tally sent;
    struct tally dropped;
    int64_t retries;
};

Outbox *outbox_new(struct event_base *base, struct outbox_settings settings);

/* Drops what is left, and frees it. */
struct accounts outbox_close(Outbox *outbox);

/* Takes the push. The oldest make room for it. */
void outbox_add(Outbox *outbox, Push *push);

/* Tries again at once, unless the server asked for a wait, and ends the loop when all is sent. */
void outbox_drain(Outbox *outbox);
