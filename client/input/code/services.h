/*
 * Tells the daemon the service, such as a container or a systemd unit, of each traced process that
 * is running on this machine. Only the feed's thread may call.
 */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/feed.h"

struct services;

/* Borrows both arguments. */
struct services *services_new(struct feed *feed, const struct traced_machine *machine);
void services_free(struct services *services);

/* Call this after sending a comm record. A process gets one at each exec, and when perf starts. */
bool services_note_name(struct services *services, const struct auxtrace_sideband *comm,
                        GError **error);
