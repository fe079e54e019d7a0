/*
 * Some agents leave their trace in the hardware's buffer, and send a snapshot of it only when one
 * is wanted. A call about the history of such a capture first waits for one. For the event loop.
 */
#pragma once

#include "daemon/server/captures/capture_list.h"

struct snapshots;

/* It borrows both. */
struct snapshots *snapshots_new(const struct peer_host *host, struct capture_list *captures);
void snapshots_free(struct snapshots *snapshots);

/* As PollSnapshots. */
uint64_t snapshots_poll(struct snapshots *snapshots, struct capture_entry *entry, uint64_t taken);

/* Returns whether it has taken the call, which is then made again once the snapshots have come. */
bool snapshots_await(struct snapshots *snapshots, struct call *call, const GArray *choices);

/* Call it now and then. */
void snapshots_tick(struct snapshots *snapshots);
