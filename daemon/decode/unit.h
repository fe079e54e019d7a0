/* A trace unit, and what its registers say about its trace. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum protocol {
    PROTOCOL_ETM3,
    PROTOCOL_PTM,
    PROTOCOL_ETM4,
    PROTOCOL_ETE,
};

enum profile {
    PROFILE_A,
    PROFILE_R,
    PROFILE_M,
};

/* NULL-terminated, in the order of their enums. */
extern const char *const protocol_names[];
extern const char *const profile_names[];

struct unit {
    enum protocol protocol;
    enum profile profile;
    int32_t cpu;
    uint8_t trace_id;
    /* ETMv3 and PTM */
    uint32_t etmcr;
    uint32_t etmidr;
    uint32_t etmccer;
    /* ETMv4 and ETE */
    uint32_t trcconfigr;
    uint32_t trcidr0;
    uint32_t trcidr1;
    uint32_t trcidr2;
    uint32_t trcidr8;
    uint32_t trcdevarch;
};

/* ETE is a later version of the same packet protocol. */
static inline bool unit_speaks_etm4(const struct unit *unit)
{
    return unit->protocol == PROTOCOL_ETM4 || unit->protocol == PROTOCOL_ETE;
}

bool unit_has_timestamps(const struct unit *unit);
bool unit_has_return_stack(const struct unit *unit);
uint8_t unit_vmid_bytes(const struct unit *unit); /* of ETMv4 and ETE */

/* What a trace has said of its context so far. */
struct thread_ids {
    bool has_vmid;
    bool has_context_id;
    uint32_t vmid;
    uint32_t context_id;
};

/* The thread that they name, or -1. */
int32_t unit_tid(const struct unit *unit, const struct thread_ids *ids);

/* Takes over those IDs that `news` has. */
void thread_ids_update(struct thread_ids *ids, const struct thread_ids *news);
