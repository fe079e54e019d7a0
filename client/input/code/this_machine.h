/* Whether a recording was made here, under the kernel that is running. Any thread may call. */
#pragma once

#include "client/input/code/traced_machine.h"
#include "client/input/common/input_options.h"

/* Whether it names another host or another kernel release. */
bool this_machine_is_ruled_out(const struct traced_machine *machine);

/* Whether there is evidence that it was, and none that it was not. */
bool this_machine_is_traced(const struct input_options *options,
                            const struct traced_machine *machine);
