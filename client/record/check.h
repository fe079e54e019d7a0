/* `record --check`. */
#pragma once

#include "client/commands/options.h"
#include "client/record/plan.h"

/* Prints what the machine has and lacks, and perf's command. Returns whether it can record. */
bool check_machine(Plan *plan, const struct options *options, struct output *output);
