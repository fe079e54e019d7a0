/* The native decoder, for A-profile ETMv4 and ETE: reader, then speculation, then walker. */
#include "daemon/decode/decoder.h"
#include "daemon/decode/etm4/speculation.h"
#include "daemon/decode/etm4/sprint.h"

struct native {
    struct decoder base;
    struct etm4_reader reader;
    struct speculation speculation;
    struct walker walker;
    uint32_t sync_losses; /* that the state above takes into account */
};

static struct decoder *create(const struct unit *unit G_GNUC_UNUSED)
{
    struct native *native = g_new0(struct native, 1);
    return &native->base;
}

static void destroy(struct decoder *decoder)
{
    struct native *native = (struct native *)decoder;
    speculation_clear(&native->speculation);
    g_free(native);
}

static void forget_trace(struct native *native)
{
    speculation_clear(&native->speculation);
    walker_reset(&native->walker, &native->base.unit, &native->reader);
    native->sync_losses = native->reader.sync_losses;
}

static void reset(struct decoder *decoder)
{
    struct native *native = (struct native *)decoder;
    etm4_reader_init(&native->reader, &decoder->unit, &decoder->builder);
    forget_trace(native);
}

static void follow_speculative(struct native *native, const struct etm4_packet *packet)
{
    const struct etm4_config *config = &native->reader.config;
    if (!speculation_add(&native->speculation, config, packet)) {
        etm4_reader_lose_sync(&native->reader, GAP_DAMAGED, 0);
        return;
    }
    struct etm4_packet certain;
    while (speculation_release(&native->speculation, config, &certain)) {
        if (certain.type == ETM4_ATOMS && native->reader.state == ETM4_IN_SYNC)
            walker_sprint_atoms(&native->walker, certain.atoms);
        else
            walker_follow(&native->walker, &certain);
    }
    walker_settle(&native->walker);
}

static void decode(struct decoder *decoder, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct native *native = (struct native *)decoder;
    struct etm4_reader *reader = &native->reader;
    bool speculates = reader->config.max_speculation > 0;
    native->walker.runs = run_cache_get();
    etm4_reader_start(reader, bytes, size);
    struct etm4_packet packet;
    while (etm4_reader_next(reader, &packet)) {
        if (native->sync_losses != reader->sync_losses)
            forget_trace(native);
        if (speculates) {
            follow_speculative(native, &packet);
            continue;
        }
        walker_follow(&native->walker, &packet);
        if (reader->state == ETM4_IN_SYNC)
            walker_sprint(&native->walker);
        walker_settle(&native->walker);
    }
    etm4_reader_finish(reader, goes_on);
}

const struct decoder_type native_decoder = {
    .name = "native",
    .create = create,
    .destroy = destroy,
    .reset = reset,
    .decode = decode,
};
