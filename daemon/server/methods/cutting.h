/* The part that Clip and SaveCapture share: a call that waits while a clip is cut. For the event
 * loop. */
#pragma once

#include "daemon/server/methods/types.h"

/* Takes the clip, which has been cut, and must end the call. */
typedef void cutting_end(struct call *call, struct capture_list *captures, struct clip *clip);

/*
 * Reads the span and the capture, and checks the whole request. Unless it fails, it takes the call.
 * If the clip cannot be cut, it ends the call itself.
 */
bool cutting_start(struct capture_list *captures, struct call *call, struct fields *fields,
                   cutting_end *on_end);

/* For `on_end`: the capture that the clip was cut from. */
struct capture *cutting_source(const struct call *call);
