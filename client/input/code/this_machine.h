/*
 * Decides whether a recording was made on this machine, under the kernel that is running. If so,
 * this machine's vdso and /proc can be trusted for it.
 *
 * The recording's host name, kernel release, architecture and CPU model must be ours, and so must
 * its kernel build ID. Without that ID, it must be from this boot: the file is newer than the boot,
 * no record's time is beyond the uptime, and the size of memory is the same. Any thread may call.
 */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/input_options.h"

/* Whether the recording names another host or another kernel release. */
bool this_machine_is_ruled_out(const struct traced_machine *machine);

/* Whether there is evidence that it was made here, and none against. */
bool this_machine_is_traced(const struct input_options *options,
                            const struct traced_machine *machine);
