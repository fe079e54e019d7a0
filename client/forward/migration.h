/* Brings the rows of a state that an earlier version wrote to the present format. */
#pragma once

#include "client/forward/state.h"

/* Call it once, straight after state_open(). It fails the state if a row is damaged. */
void migration_upgrade(struct state *state);
