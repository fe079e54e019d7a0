/* The threads' and processes' part of a machine's copy. The machine does the locking. */
#pragma once

#include "daemon/machine/copy.h"
#include "daemon/machine/tasks.h"

/* It has the threads that may have run in the span, those of the set `wanted`, and their parents.
 */
void task_copies_make(const struct tasks *tasks, struct copied_span span, GHashTable *wanted,
                      struct machine_copy *copy);

/* Sets each copy's `thread`. No sideband may follow, and no exited thread may be taken. */
void task_copies_restore(struct tasks *tasks, struct machine_copy *copy, struct pokes *pokes);
