/* `auxtrace record --check`, which says whether this machine can record. */
#pragma once

#include "client/base/output.h"
#include "client/record/plan.h"

/*
 * Prints what the machine has and lacks, and perf's command. Returns whether it can record. The two
 * paths are those of --kcore and --socket, and may be NULL.
 */
bool check_machine(struct record_plan *plan, const char *kcore, const char *socket_path,
                   struct output *output);
