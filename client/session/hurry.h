/*
 * While a command waits for trace that is yet to be decoded, Ctrl-C asks the daemon for the answer
 * so far. A second one ends the command. Only the main thread may call.
 */
#pragma once

#include "client/rpc/connection.h"

/* Call once the daemon has the call. */
void hurry_on_interrupt(const struct connection *connection);

/* Restores the signal, if the first has been called. Returns whether it came. */
bool hurry_end(void);
