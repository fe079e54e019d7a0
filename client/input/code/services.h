/* Tells the daemon the service of each traced process that runs here. One thread: the feed's. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/feed.h"

typedef struct services Services;

/* Borrows both arguments. */
Services *services_new(Feed *feed, const struct traced_machine *machine);
void services_free(Services *services);

/* Call after sending a comm record. A process gets one when it runs a program, or perf starts. */
bool services_note_name(Services *services, const struct auxtrace_sideband *comm, GError **error);
