/*
 * Gathers AUX buffers of one file into a single AddAuxBatch call. A round trip wakes four threads,
 * and costs about as much as reading 1 MiB.
 * It belongs to one agent, and to that agent's thread.
 */
#pragma once

#include <sys/stat.h>

#include "client/lib/auxtrace.h"
#include "client/rpc/connection.h"

/* A zeroed one gathers nothing. */
struct gather {
    bool is_allowed;
    unsigned single_buffers;
    uint64_t single_bytes;
    json_t *buffers; /* NULL while there is none */
    uint64_t bytes;
    int fd;
    struct stat file;
};

/* Turns gathering on. Buffers are then sent later, so the file that holds them must not change. */
void agent_allow_gathering(struct auxtrace_agent *agent);

/* Whether some buffers have yet to be sent; and sends those, after what must come before them. */
bool agent_has_gathered(const struct auxtrace_agent *agent);
enum auxtrace_result agent_flush(struct auxtrace_agent *agent);

/*
 * Adds the parameters of an AddAux. If it returns false, the caller must send what has been
 * gathered, and then this buffer by itself.
 */
bool gather_add(struct gather *gather, json_t *parameters, struct auxtrace_bytes bytes);

bool gather_is_full(const struct gather *gather);

/* Sends what has been gathered, if anything. */
bool gather_send(struct gather *gather, struct connection *connection, json_int_t id,
                 GError **error);

void gather_drop(struct gather *gather);
