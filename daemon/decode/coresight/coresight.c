/*
 * The protocol of Arm's CoreSight: ETMv3, PTM, ETMv4 and ETE.
 *
 * framing/ unpacks buffers that units share. etm/ has a unit's registers and exceptions, for both
 * decoders. etm4/ is our own decoder, for ETMv4 and ETE. opencsd/ wraps Arm's library, which is the
 * reference for those two and the only decoder for the others.
 */
#include "daemon/decode/coresight/etm4/decoder.h"
#include "daemon/decode/coresight/etm4/packet.h"
#include "daemon/decode/coresight/framing/deframer.h"
#include "daemon/decode/coresight/opencsd/decoder.h"

static uint32_t read_register(const struct unit_description *description, const char *name,
                              bool is_required)
{
    return (uint32_t)description->read_register(description->user_data, name, is_required);
}

static void configure(struct unit *unit, const struct unit_description *description)
{
    struct etm_unit etm = {.version = description->format, .core_kind = description->core_kind};
    bool is_v4 = etm_unit_is_v4(&etm);
    etm.etmcr = read_register(description, "ETMCR", !is_v4);
    etm.etmidr = read_register(description, "ETMIDR", !is_v4);
    etm.etmccer = read_register(description, "ETMCCER", !is_v4);
    etm.trcconfigr = read_register(description, "TRCCONFIGR", is_v4);
    etm.trcidr0 = read_register(description, "TRCIDR0", is_v4);
    etm.trcidr1 = read_register(description, "TRCIDR1", is_v4);
    etm.trcidr2 = read_register(description, "TRCIDR2", is_v4);
    etm.trcidr8 = read_register(description, "TRCIDR8", false);
    etm.trcdevarch = read_register(description, "TRCDEVARCH", etm.version == ETM_VERSION_ETE);
    etm_unit_store(&etm, unit);
}

static void describe(const struct unit *unit, struct unit_description *description,
                     void (*add_register)(void *user_data, const char *name, uint64_t value))
{
    struct etm_unit etm = etm_unit_of(unit);
    const struct {
        const char *name;
        uint32_t value;
    } registers[] = {
        {"ETMCR", etm.etmcr},           {"ETMIDR", etm.etmidr},   {"ETMCCER", etm.etmccer},
        {"TRCCONFIGR", etm.trcconfigr}, {"TRCIDR0", etm.trcidr0}, {"TRCIDR1", etm.trcidr1},
        {"TRCIDR2", etm.trcidr2},       {"TRCIDR8", etm.trcidr8}, {"TRCDEVARCH", etm.trcdevarch},
    };
    description->format = etm.version;
    description->core_kind = etm.core_kind;
    for (size_t i = 0; i < G_N_ELEMENTS(registers); i++)
        add_register(description->user_data, registers[i].name, registers[i].value);
}

static const char *format_of(const struct unit *unit)
{
    return etm_version_names[etm_unit_of(unit).version];
}

static bool has_timestamps(const struct unit *unit)
{
    struct etm_unit etm = etm_unit_of(unit);
    return etm_unit_has_timestamps(&etm);
}

static bool has_return_stack(const struct unit *unit)
{
    struct etm_unit etm = etm_unit_of(unit);
    return etm_unit_has_return_stack(&etm);
}

static const uint8_t *find_cut(const struct unit *unit, const uint8_t *at, const uint8_t *end)
{
    struct etm_unit etm = etm_unit_of(unit);
    if (!etm_unit_is_v4(&etm))
        return NULL;
    struct etm4_config config = etm4_config_of(&etm);
    for (; (at = etm4_find_sync(at, end)); at += ETM4_SYNC_SIZE) {
        if (etm4_is_clean_sync(&config, at, MIN(end, at + PROTOCOL_CUT_LOOKAHEAD)))
            return at;
    }
    return NULL;
}

static uint64_t timestamp_at_cut(const struct unit *unit, const uint8_t *cut, bool may_run)
{
    struct etm_unit etm = etm_unit_of(unit);
    struct etm4_config config = etm4_config_of(&etm);
    return etm4_timestamp_at_sync(&config, cut, cut + PROTOCOL_CUT_LOOKAHEAD, may_run);
}

static uint64_t first_timestamp(const struct unit *unit, const uint8_t *at, const uint8_t *end)
{
    struct etm_unit etm = etm_unit_of(unit);
    if (!etm_unit_is_v4(&etm))
        return 0;
    struct etm4_config config = etm4_config_of(&etm);
    return etm4_first_timestamp(&config, at, end);
}

static const struct decoder_type *choose_decoder(const struct unit *unit, bool wants_reference)
{
    struct etm_unit etm = etm_unit_of(unit);
    return etm4_decoder_takes(&etm) && !wants_reference ? &etm4_decoder_type
                                                        : &opencsd_decoder_type;
}

const struct protocol coresight_protocol = {
    .formats = etm_version_names,
    .core_kinds = core_kind_names,
    .configure = configure,
    .format_of = format_of,
    .describe = describe,
    .has_timestamps = has_timestamps,
    .has_return_stack = has_return_stack,
    .find_cut = find_cut,
    .timestamp_at_cut = timestamp_at_cut,
    .first_timestamp = first_timestamp,
    .choose_decoder = choose_decoder,
    .deframer = &formatter_deframer_type,
};
