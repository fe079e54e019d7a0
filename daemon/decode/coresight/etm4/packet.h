/*
 * Parses the packets of ETMv4 and ETE instruction trace. The input is untrusted. Any thread may
 * call.
 *
 * An atom is a bit that says whether a branch was taken. What Arm calls a Context is a core state
 * here: the exception level, the instruction width, and the registers that name the thread.
 */
#pragma once

#include "daemon/decode/coresight/etm/unit.h"

#include <stddef.h>

#define ETM4_SYNC_SIZE 12
#define ETM4_MAX_PACKET_SIZE 48
#define ETM4_HEADER_IGNORE 0x70

/* What a unit's registers say about its packets. */
struct etm4_config {
    bool ete;
    bool return_stack;
    bool waits_are_traced;
    bool cycle_counts_commit;
    bool transaction_start_is_p0;
    bool has_q;
    bool uses_q;
    bool is_cortex_m;
    uint8_t vmid_bytes;
    uint8_t context_id_bytes;
    uint32_t max_speculation;
};

struct etm4_config etm4_config_of(const struct etm_unit *unit);

/* False for data trace and for conditional non-branch trace, which no decoder here takes. */
bool etm4_is_instruction_trace(const struct etm_unit *unit);

struct etm4_address {
    uint64_t value;
    bool thumb;
};

struct etm4_core_state {
    uint8_t exception_level;
    bool aarch64;
    struct thread_ids ids; /* only those that changed */
};

enum etm4_type {
    ETM4_NOTHING, /* a packet that does not affect the flow */
    ETM4_ATOMS,
    ETM4_TARGET, /* an address, a core state or both */
    ETM4_SOURCE_ADDRESS,
    ETM4_EXCEPTION,        /* with the address packet that belongs to it */
    ETM4_Q,                /* likewise */
    ETM4_EXCEPTION_RETURN, /* these three only from Cortex-M cores */
    ETM4_FUNCTION_RETURN,
    ETM4_BRANCH_FUTURE_FLUSH,
    ETM4_TIMESTAMP,
    ETM4_SYNC,
    ETM4_TRACE_INFO,
    ETM4_TRACE_ON,
    ETM4_OVERFLOW,
    ETM4_DISCARD,
    ETM4_COMMIT,
    ETM4_CANCEL, /* its atoms, then `count` cancels, then perhaps a mispredict */
    ETM4_TRANSACTION_START,
    ETM4_TRANSACTION_FAIL,
};

struct etm4_packet {
    enum etm4_type type;
    bool has_address;
    bool has_core_state;
    bool has_count;
    bool mispredict;
    bool at_target; /* an exception's address is also the target of the last branch */
    uint16_t exception;
    uint32_t atoms;
    uint32_t count; /* committed, cancelled, speculative (Trace Info) or executed (Q) */
    uint64_t timestamp;
    struct etm4_address address;
    struct etm4_core_state core_state;
};

/* What later packets are compressed against. */
struct etm4_packet_state {
    struct etm4_address addresses[3];
    uint64_t timestamp;
    bool aarch64;
};

enum {
    ETM4_INCOMPLETE = 0,
    ETM4_INVALID = -1,
};

/* Returns the packet's size, or one of the above, in which case the state is as it was. */
int etm4_parse(const struct etm4_config *config, struct etm4_packet_state *packet_state,
               const uint8_t *at, const uint8_t *end, struct etm4_packet *packet);

/*
 * The atoms of each one-byte atom packet, or 0. The oldest is bit 0, set if taken, and a set bit
 * above the newest marks the end.
 */
extern const uint32_t etm4_atoms[256];

/* The first A-Sync packet in the range, or NULL. */
const uint8_t *etm4_find_sync(const uint8_t *at, const uint8_t *end);

/*
 * Whether a fresh decoder can start at this A-Sync and lose nothing. For that, the address and the
 * core state must follow at once, and nothing may be speculative. Nor may a Cortex-M handler be
 * running: a handler that is chained to it returns to an address given before the sync.
 */
bool etm4_is_clean_sync(const struct etm4_config *config, const uint8_t *at, const uint8_t *end);

/*
 * The first timestamp after a clean A-Sync, or 0 if the trace pauses or its core state changes
 * before that. Only if `may_run` can atoms come before it.
 */
uint64_t etm4_timestamp_at_sync(const struct etm4_config *config, const uint8_t *at,
                                const uint8_t *end, bool may_run);

/* The first timestamp that follows an A-Sync with only valid packets between them; or 0. */
uint64_t etm4_first_timestamp(const struct etm4_config *config, const uint8_t *at,
                              const uint8_t *end);
