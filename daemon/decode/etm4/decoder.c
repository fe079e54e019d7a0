/* The native decoder, for ETMv4 and ETE: reader, then speculation, then walker. */
#include "daemon/decode/decoder.h"
#include "daemon/decode/etm4/fast_path.h"
#include "daemon/decode/etm4/site_solver.h"
#include "daemon/decode/etm4/speculation.h"

struct etm4_decoder {
    struct decoder base;
    struct etm4_reader reader;
    struct speculation speculation;
    struct follower follower;
    uint32_t sync_losses;       /* that the state above takes into account */
    struct site_solver *solver; /* while a chunk is decoded again; else NULL */
};

static struct decoder *create(const struct unit *unit G_GNUC_UNUSED)
{
    struct etm4_decoder *etm4 = g_new0(struct etm4_decoder, 1);
    return &etm4->base;
}

static void destroy(struct decoder *decoder)
{
    struct etm4_decoder *etm4 = (struct etm4_decoder *)decoder;
    speculation_clear(&etm4->speculation);
    g_free(etm4);
}

static void forget_trace(struct etm4_decoder *etm4)
{
    speculation_clear(&etm4->speculation);
    follower_reset(&etm4->follower, &etm4->base.unit, &etm4->reader);
    etm4->sync_losses = etm4->reader.sync_losses;
}

static void reset(struct decoder *decoder)
{
    struct etm4_decoder *etm4 = (struct etm4_decoder *)decoder;
    etm4_reader_init(&etm4->reader, &decoder->unit, &decoder->writer);
    forget_trace(etm4);
}

/* Returns whether the reader is still in sync. */
static bool plan(struct etm4_decoder *etm4, const struct etm4_packet *packet)
{
    follower_settle(&etm4->follower);
    if (etm4->reader.state != ETM4_IN_SYNC)
        return false;
    site_solver_plan(etm4->solver, &etm4->follower, &etm4->speculation, packet);
    return true;
}

static void follow(struct etm4_decoder *etm4, const struct etm4_packet *packet)
{
    struct follower *follower = &etm4->follower;
    if (!follower_needs_plan(follower)) {
        follower_follow(follower, packet);
    } else if (packet->type != ETM4_ATOMS) {
        plan(etm4, packet);
        follower_follow(follower, packet);
    } else {
        for (struct etm4_packet rest = *packet; rest.atoms > 1 && plan(etm4, &rest);
             rest.atoms >>= 1)
            follower_follow_planned_atom(follower, rest.atoms & 1);
    }
}

static bool may_use_fast_path(const struct etm4_decoder *etm4)
{
    return etm4->reader.state == ETM4_IN_SYNC && !follower_needs_plan(&etm4->follower);
}

static void follow_speculative(struct etm4_decoder *etm4, const struct etm4_packet *packet)
{
    const struct etm4_config *config = &etm4->reader.config;
    if (!speculation_add(&etm4->speculation, config, packet)) {
        etm4_reader_lose_sync(&etm4->reader, GAP_DAMAGED, 0);
        return;
    }
    struct etm4_packet certain;
    while (speculation_release(&etm4->speculation, config, &certain)) {
        if (certain.type == ETM4_ATOMS && may_use_fast_path(etm4))
            fast_path_take_atoms(&etm4->follower, certain.atoms);
        else
            follow(etm4, &certain);
    }
    follower_settle(&etm4->follower);
}

static void read_chunk(struct etm4_decoder *etm4, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct etm4_reader *reader = &etm4->reader;
    bool speculates = reader->config.max_speculation > 0;
    etm4->follower.runs = run_cache_get();
    etm4->follower.tries_sites = etm4->solver != NULL;
    etm4->follower.plan = (struct site_plan){0};
    etm4_reader_start(reader, bytes, size);
    struct etm4_packet packet;
    while (etm4_reader_next(reader, &packet)) {
        if (etm4->sync_losses != reader->sync_losses)
            forget_trace(etm4);
        if (speculates) {
            follow_speculative(etm4, &packet);
            continue;
        }
        follow(etm4, &packet);
        if (may_use_fast_path(etm4))
            fast_path_decode(&etm4->follower);
        follower_settle(&etm4->follower);
    }
    etm4_reader_finish(reader, goes_on);
}

static void copy_state(struct etm4_decoder *to, const struct etm4_decoder *from)
{
    *to = *from;
    if (from->speculation.ring)
        speculation_copy(&to->speculation, &from->speculation);
}

/* `start` is a copy of the decoder from before the chunk, when its flow had only so many gaps. */
static void rewind_to(struct etm4_decoder *etm4, const struct etm4_decoder *start, guint gaps,
                      size_t size)
{
    struct flow_writer *writer = &etm4->base.writer;
    struct flow *abandoned = flow_writer_finish(writer);
    speculation_clear(&etm4->speculation);
    copy_state(etm4, start);
    flow_writer_start(writer, &start->base.writer.origin, size);
    g_array_append_vals(writer->flow->slices, abandoned->slices->data, gaps);
    flow_free(abandoned);
}

/*
 * The first reading takes the kernel's image as it is, at full speed. If that is in doubt, the
 * second heeds its patch sites; and a third has the use of what the second found out late.
 */
static void decode(struct decoder *decoder, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct etm4_decoder *etm4 = (struct etm4_decoder *)decoder;
    struct etm4_decoder start;
    copy_state(&start, etm4);
    guint gaps = decoder->writer.flow->slices->len;
    read_chunk(etm4, bytes, size, goes_on);
    if (flow_writer_doubts_kernel(&decoder->writer)) {
        start.solver = site_solver_new();
        for (int readings = 1;
             readings == 1 || (readings == 2 && site_solver_learnt_late(start.solver));
             readings++) {
            rewind_to(etm4, &start, gaps, size);
            site_solver_start(start.solver, size);
            read_chunk(etm4, bytes, size, goes_on);
        }
        g_clear_pointer(&etm4->solver, site_solver_free);
    }
    speculation_clear(&start.speculation);
}

const struct decoder_type etm4_decoder_type = {
    .name = "native",
    .create = create,
    .destroy = destroy,
    .reset = reset,
    .decode = decode,
};
