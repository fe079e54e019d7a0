/*
 * Tells those who collect profiles that a capture has closed, so that they can fetch it in time,
 * and remembers the captures that were dropped, so that they can count what they missed.
 * For the event loop.
 */
#pragma once

#include "daemon/server/transport/peer.h"

struct endings;

struct endings *endings_new(void);
void endings_free(struct endings *endings);

void endings_note_closed(struct endings *endings, uid_t owner);

/* Takes the summary, which is a DroppedCapture. */
void endings_note_dropped(struct endings *endings, uid_t owner, json_t *summary);

/* As AwaitClosing, for which it takes the call, and ListDropped. `after` is -1 if it is absent. */
void endings_await(struct endings *endings, struct call *call, int64_t after);
json_t *endings_list_dropped(const struct endings *endings, const struct identity *viewer,
                             int64_t after);

/* Whether all who were told of a closing have come back to wait, or have had their time. */
bool endings_are_fetched(const struct endings *endings);

void endings_forget_peer(struct endings *endings, const struct peer *peer);

/* Call it now and then. */
void endings_tick(struct endings *endings);
