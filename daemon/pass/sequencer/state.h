/* What a sequencer remembers from slice to slice, which is what a checkpoint is taken of. */
#pragma once

#include "daemon/pass/sequencer/checkpoint.h"

struct sequencer_state {
    struct progress progress;
    struct losses *losses;
    struct forks *forks;
    struct overruns overruns;
    struct step_output output; /* it goes by way of the overruns */
    int64_t dealt_through;
};
