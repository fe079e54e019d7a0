#include "daemon/decode/coresight/etm4/packet.h"

#include "daemon/decode/coresight/simd/simd.h"

enum {
    TRCCONFIGR_LOADS_AND_STORES = 3 << 1,
    TRCCONFIGR_CONDITIONALS = 7 << 8,
    TRCCONFIGR_Q = 3 << 13,
    TRCCONFIGR_DATA = 3 << 16,
    TRCIDR0_DATA = 3 << 3,
    TRCIDR0_CONDITIONALS = 1 << 6,
    TRCIDR0_CYCLE_COUNTS = 1 << 7,
    TRCIDR0_Q = 3 << 15,
    TRCIDR0_COMMOPT = 1 << 29,
    TRCIDR0_COMMTRANS = 1 << 30,
    EXCEPTION_TRANSACTION_FAILED = 24,
};

struct etm4_config etm4_config_of(const struct etm_unit *unit)
{
    bool ete = unit->version == ETM_VERSION_ETE;
    uint32_t minor_version = unit->trcidr1 >> 4 & 0xf;
    uint32_t commits_apart = TRCIDR0_COMMOPT | TRCIDR0_CYCLE_COUNTS;
    return (struct etm4_config){
        .ete = ete,
        .return_stack = etm_unit_has_return_stack(unit),
        .waits_are_traced = unit->trcidr2 >> 31 && (ete || minor_version >= 3),
        .cycle_counts_commit = (unit->trcidr0 & commits_apart) != commits_apart,
        .transaction_start_is_p0 = !(unit->trcidr0 & TRCIDR0_COMMTRANS),
        .has_q = unit->trcidr0 & TRCIDR0_Q,
        .uses_q = unit->trcconfigr & TRCCONFIGR_Q,
        .is_cortex_m = unit->core_kind == CORE_KIND_M,
        .vmid_bytes = etm_unit_vmid_bytes(unit),
        .context_id_bytes = (unit->trcidr2 >> 5 & 0x1f) == 4 ? 4 : 0,
        .max_speculation = unit->trcidr8,
    };
}

bool etm4_is_instruction_trace(const struct etm_unit *unit)
{
    bool data = unit->trcidr0 & TRCIDR0_DATA &&
                unit->trcconfigr & (TRCCONFIGR_DATA | TRCCONFIGR_LOADS_AND_STORES);
    bool conditionals =
        unit->trcidr0 & TRCIDR0_CONDITIONALS && unit->trcconfigr & TRCCONFIGR_CONDITIONALS;
    return unit->version == ETM_VERSION_ETE || !(data || conditionals);
}

#define ATOMS(count, pattern) (1u << (count) | (pattern))

/* Format 6 is three or more taken atoms, and then one more, which is taken unless bit 5 is set. */
#define FORMAT6(n)                                                                                 \
    [0xc0 + (n)] = ATOMS((n) + 4, (16u << (n)) - 1), [0xe0 + (n)] = ATOMS((n) + 4, (8u << (n)) - 1)
#define FORMAT6_THREE(n) FORMAT6(n), FORMAT6((n) + 1), FORMAT6((n) + 2)

/* clang-format off */
const uint32_t etm4_atoms[256] = {
    [0xf6] = ATOMS(1, 0), ATOMS(1, 1),
    [0xd8] = ATOMS(2, 0), ATOMS(2, 1), ATOMS(2, 2), ATOMS(2, 3),
    [0xf8] = ATOMS(3, 0), ATOMS(3, 1), ATOMS(3, 2), ATOMS(3, 3),
             ATOMS(3, 4), ATOMS(3, 5), ATOMS(3, 6), ATOMS(3, 7),
    [0xdc] = ATOMS(4, 0xe), ATOMS(4, 0x0), ATOMS(4, 0xa), ATOMS(4, 0x5),
    [0xd5] = ATOMS(5, 0x00), ATOMS(5, 0x0a), ATOMS(5, 0x15),
    [0xf5] = ATOMS(5, 0x1e),
    FORMAT6_THREE(0), FORMAT6_THREE(3), FORMAT6_THREE(6), FORMAT6_THREE(9),
    FORMAT6_THREE(12), FORMAT6_THREE(15), FORMAT6_THREE(18),
};
/* clang-format on */

/* Reading past the end gives zeros, which end every field, and is noticed afterwards. */
struct parser {
    const struct etm4_config *config;
    struct etm4_packet_state packet_state;
    struct etm4_packet *packet;
    const uint8_t *start;
    size_t available;
    size_t size;
};

static uint8_t take(struct parser *parser)
{
    size_t index = parser->size++;
    return index < parser->available ? parser->start[index] : 0;
}

static uint64_t take_fixed(struct parser *parser, unsigned bytes)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes; i++)
        value |= (uint64_t)take(parser) << 8 * i;
    return value;
}

/* Seven bits a byte, while bit 7 says that more follow. */
static uint32_t take_count(struct parser *parser)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 35; shift += 7) {
        uint8_t byte = take(parser);
        value |= (uint32_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            break;
    }
    return value;
}

static uint64_t replace_low_bits(uint64_t old, uint64_t bits, unsigned count)
{
    return count >= 64 ? bits : (old & ~UINT64_C(0) << count) | bits;
}

static void set_address(struct parser *parser, struct etm4_address address)
{
    struct etm4_address *recent = parser->packet_state.addresses;
    recent[2] = recent[1];
    recent[1] = recent[0];
    recent[0] = parser->packet->address = address;
    parser->packet->has_address = true;
}

static void take_short_address(struct parser *parser, bool thumb)
{
    unsigned count = thumb ? 1 : 2;
    uint8_t first = take(parser);
    uint64_t bits = (uint64_t)(first & 0x7f) << count;
    count += 7;
    if (first & 0x80) {
        bits |= (uint64_t)take(parser) << count;
        count += 8;
    }
    uint64_t value = replace_low_bits(parser->packet_state.addresses[0].value, bits, count);
    set_address(parser, (struct etm4_address){value, thumb});
}

static void take_long_address(struct parser *parser, bool thumb, unsigned bytes)
{
    uint64_t raw = take_fixed(parser, bytes);
    uint64_t low =
        thumb ? (raw & 0x7f) << 1 | (raw & 0xff00) : (raw & 0x7f) << 2 | (raw & 0x7f00) << 1;
    uint64_t old = parser->packet_state.aarch64 ? parser->packet_state.addresses[0].value : 0;
    uint64_t value = replace_low_bits(old, (raw & ~UINT64_C(0xffff)) | low, 8 * bytes);
    set_address(parser, (struct etm4_address){value, thumb});
}

static void take_core_state(struct parser *parser)
{
    uint8_t info = take(parser);
    struct etm4_core_state *core_state = &parser->packet->core_state;
    parser->packet->has_core_state = true;
    core_state->exception_level = info & 3;
    core_state->aarch64 = parser->packet_state.aarch64 = info & 0x10;
    core_state->ids.has_vmid = info & 0x40;
    core_state->ids.has_context_id = info & 0x80;
    if (core_state->ids.has_vmid)
        core_state->ids.vmid = (uint32_t)take_fixed(parser, parser->config->vmid_bytes);
    if (core_state->ids.has_context_id)
        core_state->ids.context_id = (uint32_t)take_fixed(parser, parser->config->context_id_bytes);
}

/* The packets that give a target address. Returns false if the header is of none. */
static bool take_target(struct parser *parser, uint8_t header)
{
    switch (header) {
    case 0x82 ... 0x83:
    case 0x85 ... 0x86:
        take_long_address(parser, header == 0x83 || header == 0x86, header < 0x85 ? 4 : 8);
        take_core_state(parser);
        return true;
    case 0x90 ... 0x92:
        set_address(parser, parser->packet_state.addresses[header & 3]);
        return true;
    case 0x95 ... 0x96:
        take_short_address(parser, header == 0x96);
        return true;
    case 0x9a ... 0x9b:
    case 0x9d ... 0x9e:
        take_long_address(parser, header == 0x9b || header == 0x9e, header < 0x9d ? 4 : 8);
        return true;
    default:
        return false;
    }
}

static bool take_source_address(struct parser *parser, uint8_t header)
{
    parser->packet->type = ETM4_SOURCE_ADDRESS;
    if (header <= 0xb2)
        set_address(parser, parser->packet_state.addresses[header & 3]);
    else if (header <= 0xb5)
        take_short_address(parser, header & 1);
    else
        take_long_address(parser, header & 1, header <= 0xb7 ? 4 : 8);
    return parser->config->ete && header != 0xb3;
}

static bool take_q(struct parser *parser, uint8_t form)
{
    struct etm4_packet *packet = parser->packet;
    packet->type = ETM4_Q;
    if (form <= 2)
        set_address(parser, parser->packet_state.addresses[form]);
    else if (form == 0x5 || form == 0x6)
        take_short_address(parser, form == 0x6);
    else if (form == 0xa || form == 0xb)
        take_long_address(parser, form == 0xb, 4);
    else if (form != 0xc && form != 0xf)
        return false;
    packet->has_count = form != 0xf;
    if (packet->has_count)
        packet->count = take_count(parser);
    return parser->config->has_q && (packet->has_address || take_target(parser, take(parser)));
}

static bool take_exception(struct parser *parser)
{
    struct etm4_packet *packet = parser->packet;
    uint8_t info = take(parser);
    packet->type = ETM4_EXCEPTION;
    packet->at_target = (info & 0x41) == 0x40;
    packet->exception = info >> 1 & 0x1f;
    if (info & 0x80)
        packet->exception |= (uint16_t)((take(parser) & 0x1f) << 5);
    if (parser->config->ete && packet->exception == EXCEPTION_TRANSACTION_FAILED)
        packet->type = ETM4_TRANSACTION_FAIL;
    uint8_t header = take(parser);
    if (!parser->config->ete || header != ETM4_HEADER_IGNORE)
        return take_target(parser, header);
    set_address(parser, (struct etm4_address){0});
    packet->has_address = false;
    return true;
}

static bool take_extension(struct parser *parser)
{
    uint8_t kind = take(parser);
    if (kind == 7) {
        parser->packet->type = ETM4_BRANCH_FUTURE_FLUSH;
        return parser->config->is_cortex_m;
    }
    if (kind != 0) {
        parser->packet->type = kind == 3 ? ETM4_DISCARD : ETM4_OVERFLOW;
        return kind == 3 || kind == 5;
    }
    while (parser->size < ETM4_SYNC_SIZE - 1) {
        if (take(parser) != 0)
            return false;
    }
    uint8_t last = take(parser);
    if (last == 0 && parser->size <= parser->available) {
        parser->size = 1; /* a twelfth zero: the first was padding */
        return true;
    }
    parser->packet->type = ETM4_SYNC;
    return last == 0x80;
}

static void take_trace_info(struct parser *parser)
{
    enum {
        SPECULATION_SECTION = 2,
        SECTIONS = 5
    };
    parser->packet->type = ETM4_TRACE_INFO;
    uint32_t present = take_count(parser);
    for (unsigned section = 0; section < SECTIONS; section++) {
        uint32_t value = present >> section & 1 ? take_count(parser) : 0;
        if (section == SPECULATION_SECTION)
            parser->packet->count = value;
    }
    parser->packet_state = (struct etm4_packet_state){.aarch64 = parser->packet_state.aarch64};
}

static void take_timestamp(struct parser *parser, bool with_cycle_count)
{
    uint64_t bits = 0;
    unsigned count = 0;
    for (bool more = true; more;) {
        uint8_t byte = take(parser);
        unsigned width = count == 56 ? 8 : 7;
        bits |= (uint64_t)(byte & ((1u << width) - 1)) << count;
        count += width;
        more = count < 64 && byte & 0x80;
    }
    if (with_cycle_count)
        take_count(parser);
    parser->packet_state.timestamp = replace_low_bits(parser->packet_state.timestamp, bits, count);
    parser->packet->type = ETM4_TIMESTAMP;
    parser->packet->timestamp = parser->packet_state.timestamp;
}

/* The count is of no use here, but the packet may also commit speculative elements. */
static void take_cycle_count(struct parser *parser, uint8_t header)
{
    bool commits = parser->config->cycle_counts_commit;
    uint32_t count = 0;
    if (header >= 0x10) {
        count = (header >> 2 & 3) + 1;
    } else if (header <= 0x0d) {
        count = (take(parser) >> 4) + (header & 1 ? parser->config->max_speculation - 15 : 1);
    } else {
        count = commits ? take_count(parser) : 0;
        if (!(header & 1))
            take_count(parser);
    }
    if (commits) {
        parser->packet->type = ETM4_COMMIT;
        parser->packet->count = count;
    }
}

static bool take_cancel(struct parser *parser, uint8_t header)
{
    static const uint32_t leading_atoms[] = {0, ATOMS(1, 1), ATOMS(2, 3), ATOMS(1, 0)};
    struct etm4_packet *packet = parser->packet;
    packet->type = ETM4_CANCEL;
    packet->mispredict = header != 0x2e;
    if (header <= 0x2f) {
        packet->count = take_count(parser);
    } else if (header <= 0x37) {
        packet->atoms = leading_atoms[header & 3];
        packet->count = header >= 0x34;
    } else {
        packet->atoms = leading_atoms[header & 1];
        packet->count = (header >> 1 & 3) + 2;
    }
    return parser->config->max_speculation > 0;
}

static bool take_packet(struct parser *parser, uint8_t header)
{
    struct etm4_packet *packet = parser->packet;
    switch (header) {
    case 0x00:
        return take_extension(parser);
    case 0x01:
        take_trace_info(parser);
        return true;
    case 0x02 ... 0x03:
        take_timestamp(parser, header & 1);
        return true;
    case 0x04:
        packet->type = ETM4_TRACE_ON;
        return true;
    case 0x05:
        packet->type = ETM4_FUNCTION_RETURN;
        return parser->config->is_cortex_m;
    case 0x06:
        return take_exception(parser);
    case 0x07: /* exception return; on other cores the instruction shows it */
        packet->type = parser->config->is_cortex_m ? ETM4_EXCEPTION_RETURN : ETM4_NOTHING;
        return !parser->config->ete;
    case 0x09: /* instrumentation */
        parser->size += 9;
        return parser->config->ete;
    case 0x0a:
        packet->type = ETM4_TRANSACTION_START;
        return parser->config->ete;
    case 0x0b: /* transaction commit */
        return parser->config->ete;
    case 0x0c ... 0x1f:
        take_cycle_count(parser, header);
        return true;
    case 0x2d:
        packet->type = ETM4_COMMIT;
        packet->count = take_count(parser);
        return true;
    case 0x2e ... 0x3f:
        return take_cancel(parser, header);
    case ETM4_HEADER_IGNORE ... 0x7f: /* and events */
    case 0x80:                        /* the same core state as before */
    case 0x88:                        /* timestamp marker */
        return true;
    case 0x81:
        packet->type = ETM4_TARGET;
        take_core_state(parser);
        return true;
    case 0xa0 ... 0xaf:
        return take_q(parser, header & 0xf);
    case 0xb0 ... 0xb9:
        return take_source_address(parser, header);
    case 0xc0 ... 0xff:
        packet->type = ETM4_ATOMS;
        packet->atoms = etm4_atoms[header];
        return true;
    default:
        packet->type = ETM4_TARGET;
        return take_target(parser, header);
    }
}

int etm4_parse(const struct etm4_config *config, struct etm4_packet_state *packet_state,
               const uint8_t *at, const uint8_t *end, struct etm4_packet *packet)
{
    *packet = (struct etm4_packet){0};
    struct parser parser = {config, *packet_state, packet, at, (size_t)(end - at), 0};
    bool valid = take_packet(&parser, take(&parser));
    if (parser.size > parser.available)
        return ETM4_INCOMPLETE;
    if (!valid)
        return ETM4_INVALID;
    *packet_state = parser.packet_state;
    return (int)parser.size;
}

const uint8_t *etm4_find_sync(const uint8_t *at, const uint8_t *end)
{
    return simd_choices()[0]->find_sync(at, end);
}

bool etm4_is_clean_sync(const struct etm4_config *config, const uint8_t *at, const uint8_t *end)
{
    struct etm4_packet_state packet_state = {0};
    struct etm4_packet packet;
    at += ETM4_SYNC_SIZE;
    int size = etm4_parse(config, &packet_state, at, end, &packet);
    if (size <= 0 || packet.type != ETM4_TRACE_INFO || packet.count > 0)
        return false;
    do {
        at += size;
        size = etm4_parse(config, &packet_state, at, end, &packet);
    } while (size > 0 && packet.type == ETM4_TRACE_ON);
    return size > 0 && packet.type == ETM4_TARGET && packet.has_address && packet.has_core_state &&
           !(config->is_cortex_m && packet.core_state.exception_level > 0);
}

uint64_t etm4_timestamp_at_sync(const struct etm4_config *config, const uint8_t *at,
                                const uint8_t *end, bool may_run)
{
    struct etm4_packet_state packet_state = {0};
    struct etm4_packet packet;
    unsigned core_states = 0;
    at += ETM4_SYNC_SIZE;
    for (int size = 0; (size = etm4_parse(config, &packet_state, at, end, &packet)) > 0;
         at += size) {
        if (packet.type == ETM4_TIMESTAMP)
            return packet.timestamp;
        core_states += packet.has_core_state;
        bool is_plain = packet.type == ETM4_NOTHING || packet.type == ETM4_TRACE_INFO ||
                        packet.type == ETM4_TARGET || packet.type == ETM4_COMMIT ||
                        (packet.type == ETM4_ATOMS && may_run);
        if (!is_plain || core_states > 1)
            break;
    }
    return 0;
}

uint64_t etm4_first_timestamp(const struct etm4_config *config, const uint8_t *at,
                              const uint8_t *end)
{
    while ((at = etm4_find_sync(at, end))) {
        struct etm4_packet_state packet_state = {0};
        struct etm4_packet packet;
        at += ETM4_SYNC_SIZE;
        for (int size = 0; (size = etm4_parse(config, &packet_state, at, end, &packet)) > 0;
             at += size) {
            if (packet.type == ETM4_TIMESTAMP)
                return packet.timestamp;
        }
    }
    return 0;
}
