/* What a command prints when the capture that it fed has closed. */
#pragma once

#include "client/session/session.h"

void pushed_report(const struct session *session, json_t *status, struct output *output);
