/* A CoreSight trace unit, and what its registers say about its trace. Any thread may call. */
#pragma once

#include "daemon/decode/protocol.h"

enum etm_version {
    ETM_VERSION_ETM3,
    ETM_VERSION_PTM,
    ETM_VERSION_ETM4,
    ETM_VERSION_ETE,
};

/* Cortex-A, Cortex-R or Cortex-M, which Arm calls profiles. */
enum core_kind {
    CORE_KIND_A,
    CORE_KIND_R,
    CORE_KIND_M,
};

/* NULL-terminated, in the order of their enums. */
extern const char *const etm_version_names[];
extern const char *const core_kind_names[];

/* Each of these registers has 32 bits. */
struct etm_unit {
    enum etm_version version;
    enum core_kind core_kind;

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

/* These two convert to and from a unit's `config`. */
struct etm_unit etm_unit_of(const struct unit *unit);
void etm_unit_store(const struct etm_unit *etm, struct unit *unit);

/* ETE is a later version of the same packet protocol. */
static inline bool etm_unit_is_v4(const struct etm_unit *unit)
{
    return unit->version == ETM_VERSION_ETM4 || unit->version == ETM_VERSION_ETE;
}

bool etm_unit_has_timestamps(const struct etm_unit *unit);
bool etm_unit_has_return_stack(const struct etm_unit *unit);
uint8_t etm_unit_vmid_bytes(const struct etm_unit *unit); /* of ETMv4 and ETE */

/* The two registers that can name a thread, as far as the trace has given them. */
struct thread_ids {
    bool has_vmid;
    bool has_context_id;
    uint32_t vmid;
    uint32_t context_id;
};

/* The tid that the registers give, or -1. */
int32_t etm_unit_tid(const struct etm_unit *unit, const struct thread_ids *ids);

/* Copies the IDs that `news` has into `ids`. */
void thread_ids_update(struct thread_ids *ids, const struct thread_ids *news);
