/* The names of the frames in a profile that are no functions. */
#pragma once

/* The root of the stacks whose outer frames are not known. */
#define FRAME_NAME_UNKNOWN_CALLERS "[unknown callers]"

/* Stands for callers that were dropped to save memory. */
#define FRAME_NAME_MERGED "[merged]"
