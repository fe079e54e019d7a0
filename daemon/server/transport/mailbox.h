/* Lets any thread have something done on the event loop, in the order asked. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

struct mailbox;

struct mailbox *mailbox_new(struct event_base *loop);

/* For the loop's thread, once the loop has ended. Does what is in it, and says if there was any. */
bool mailbox_empty_out(struct mailbox *mailbox);

/* It must be empty. */
void mailbox_free(struct mailbox *mailbox);

void mailbox_post(struct mailbox *mailbox, void (*task)(void *), void *argument);
