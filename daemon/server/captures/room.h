/*
 * Makes room in a user's budgets, at the cost of that user's closed captures, so that nobody can
 * push out another's. For the event loop.
 */
#pragma once

#include "daemon/server/captures/entry.h"

struct room;

/* It borrows the entries, which are oldest first, and has `drop` remove one. */
struct room *room_new(const struct peer_host *host, const GPtrArray *entries,
                      void (*drop)(struct capture_entry *entry));
void room_free(struct room *room);

/* Call before an entry's capture or clip is released, and have that call the second when it has
 * gone. */
void room_expect(struct room *room, const struct capture_entry *entry);
void room_post_freed(void *room, uint64_t id);

/* Call before the user opens a capture. */
void room_make_for_capture(struct room *room, const struct identity *owner);

/* Call now and then for each capture that has an agent. */
void room_keep(struct room *room, struct capture_entry *entry);

/* As capture_list_make_room(). */
bool room_make_for_call(struct room *room, struct call *call);
