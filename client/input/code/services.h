/* Tells the daemon the service of each traced process that runs here. One thread: the feed's. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/feed.h"

struct services;

/* Borrows both arguments. */
struct services *services_new(struct feed *feed, const struct traced_machine *machine);
void services_free(struct services *services);

/* Call after sending a comm record. A process gets one when it runs a program, or perf starts. */
bool services_note_name(struct services *services, const struct auxtrace_sideband *comm,
                        GError **error);
