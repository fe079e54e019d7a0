#include "daemon/decode/coresight/etm/unit.h"

#include <string.h>

enum {
    ETMCR_CONTEXT_ID_SIZE = 3 << 14,
    ETMCR_TIMESTAMPS = 1 << 28,
    ETMCR_RETURN_STACK = 1 << 29,
    TRCCONFIGR_CONTEXT_ID = 1 << 6,
    TRCCONFIGR_VMID = 1 << 7,
    TRCCONFIGR_TIMESTAMPS = 1 << 11,
    TRCCONFIGR_RETURN_STACK = 1 << 12,
    TRCCONFIGR_VMID_IS_CONTEXT_ID = 1 << 15,
};

const char *const etm_version_names[] = {"etm3", "ptm", "etm4", "ete", NULL};
const char *const core_kind_names[] = {"a", "r", "m", NULL};

G_STATIC_ASSERT(sizeof(struct etm_unit) <= UNIT_CONFIG_BYTES);

struct etm_unit etm_unit_of(const struct unit *unit)
{
    struct etm_unit etm;
    memcpy(&etm, unit->config, sizeof etm);
    return etm;
}

void etm_unit_store(const struct etm_unit *etm, struct unit *unit)
{
    memcpy(unit->config, etm, sizeof *etm);
}

bool etm_unit_has_timestamps(const struct etm_unit *unit)
{
    return etm_unit_is_v4(unit) ? unit->trcconfigr & TRCCONFIGR_TIMESTAMPS
                                : unit->etmcr & ETMCR_TIMESTAMPS;
}

bool etm_unit_has_return_stack(const struct etm_unit *unit)
{
    return etm_unit_is_v4(unit) ? unit->trcconfigr & TRCCONFIGR_RETURN_STACK
                                : unit->etmcr & ETMCR_RETURN_STACK;
}

uint8_t etm_unit_vmid_bytes(const struct etm_unit *unit)
{
    uint8_t bytes = unit->trcidr2 >> 10 & 0x1f;
    return bytes <= 4 ? bytes : 0;
}

static int32_t as_tid(uint32_t id)
{
    return id <= INT32_MAX ? (int32_t)id : -1;
}

int32_t etm_unit_tid(const struct etm_unit *unit, const struct thread_ids *ids)
{
    if (!etm_unit_is_v4(unit))
        return ids->has_context_id && unit->etmcr & ETMCR_CONTEXT_ID_SIZE ? as_tid(ids->context_id)
                                                                          : -1;
    /* A kernel at EL2 keeps the thread in CONTEXTIDR_EL2, which is traced as the VMID. */
    bool has_vmid =
        ids->has_vmid && unit->trcconfigr & (TRCCONFIGR_VMID | TRCCONFIGR_VMID_IS_CONTEXT_ID);
    bool has_context_id = ids->has_context_id && unit->trcconfigr & TRCCONFIGR_CONTEXT_ID;
    /* A VMID that is too narrow to hold that register only names a virtual machine. */
    bool vmid_is_narrow = etm_unit_vmid_bytes(unit) < sizeof ids->vmid;
    if (has_vmid && !(has_context_id && vmid_is_narrow))
        return as_tid(ids->vmid);
    return has_context_id ? as_tid(ids->context_id) : -1;
}

void thread_ids_update(struct thread_ids *ids, const struct thread_ids *news)
{
    if (news->has_vmid)
        ids->vmid = news->vmid;
    if (news->has_context_id)
        ids->context_id = news->context_id;
    ids->has_vmid |= news->has_vmid;
    ids->has_context_id |= news->has_context_id;
}
