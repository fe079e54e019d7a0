/*
 * Gathers small AUX buffers of one file into an AddAuxBatch call. A round trip takes about as long
 * as decoding 32 KiB, so with a call for each the workers would mostly wait. One thread.
 */
#pragma once

#include <sys/stat.h>

#include "client/lib/auxtrace.h"
#include "client/rpc/connection.h"

/* Off when zeroed. */
struct gather {
    bool is_allowed;
    unsigned offered;
    json_t *buffers; /* NULL while there is none */
    uint64_t bytes;
    int fd;
    struct stat file;
};

/* For an agent that reads a file which stays as it is. Buffers may then be sent later. */
void agent_allow_gathering(struct auxtrace_agent *agent);

/* Adds AddAux's parameters, unless the buffer must go by itself, after those that are here. */
bool gather_add(struct gather *gather, json_t *parameters, struct auxtrace_bytes bytes);

bool gather_is_full(const struct gather *gather);

/* Sends what there is. */
bool gather_send(struct gather *gather, struct connection *connection, json_int_t id,
                 GError **error);

void gather_drop(struct gather *gather);
