/* The calls of libauxtrace's agent that push a saved capture. They are not public. */
#pragma once

#include "client/lib/auxtrace.h"

#include <jansson.h>

enum auxtrace_result agent_open_saved(struct auxtrace_agent *agent,
                                      const struct auxtrace_capture *capture, uint32_t version);

/* Borrows a SavedPart. NULL says that there are no more. */
enum auxtrace_result agent_add_saved(struct auxtrace_agent *agent, json_t *part,
                                     struct auxtrace_bytes data);
