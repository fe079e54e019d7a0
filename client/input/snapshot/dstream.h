/* What Arm's DSTREAM probe captured at a trace port. Any thread may call. */
#pragma once

#include "client/input/file.h"

/* A scratch file with its frames as a sink would hold them, for the caller to free. */
File *dstream_extract_frames(File *capture, GError **error);
