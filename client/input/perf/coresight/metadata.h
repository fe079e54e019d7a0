/* Reads the registers of each trace unit from CoreSight's AUXTRACE_INFO. Any thread may call. */
#pragma once

#include "client/input/perf/units.h"

enum {
    CORESIGHT_TRACE_ID_MASK = 0x7f
};

/*
 * Adds each unit to `units`, and appends a struct auxtrace_unit for it to `descriptions`. The trace
 * ID there is only perf's guess, which a later record may correct.
 */
bool coresight_metadata_read(struct cursor *body, struct perf_units *units, GArray *descriptions,
                             GError **error);

/* Changes the registers so that the daemon takes no thread IDs from the unit's trace. */
void coresight_metadata_hide_thread_ids(struct auxtrace_unit *description);
