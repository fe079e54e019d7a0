/* Lets any thread have something done on the event loop, in the order asked. */
#pragma once

#include <event2/event.h>

struct mailbox;

struct mailbox *mailbox_new(struct event_base *loop);

/* Does what is still in it. No other thread may be posting. */
void mailbox_free(struct mailbox *mailbox);

void mailbox_post(struct mailbox *mailbox, void (*task)(void *), void *argument);
