/* What Arm's DSTREAM probe captured at a trace port. Any thread may call. */
#pragma once

#include "client/input/common/file.h"

/* A scratch file with only what the port sent, for the caller to free. */
struct file *dstream_remove_footers(struct file *capture, GError **error);
