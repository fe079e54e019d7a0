/* Reads a perf.data file, as Linux perf or Android's simpleperf wrote it. */
#pragma once

#include "client/input/file.h"
#include "client/input/format.h"

/* Takes the file. */
Input *perf_from_file(File *file, const struct input_options *options, GError **error);
