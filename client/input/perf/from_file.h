/* Reads a perf.data file, as Linux perf or Android's simpleperf wrote it. */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/format.h"

/* Takes ownership of the file. */
struct input *perf_from_file(struct file *file, const struct input_options *options,
                             GError **error);
