/* A file from `auxtrace save`, as an input. */
#pragma once

#include "client/input/common/file.h"
#include "client/input/common/format.h"

bool saved_input_recognises(struct cursor start);

/* Takes ownership of the file. */
struct input *saved_input_open(struct file *file, const struct input_options *options,
                               GError **error);
