/* The native decoder, for ETMv4 and ETE: reader, then speculation, then walker. */
#include "daemon/decode/decoder.h"
#include "daemon/decode/etm4/fast_path.h"
#include "daemon/decode/etm4/site_solver.h"
#include "daemon/decode/etm4/speculation.h"

struct native {
    struct decoder base;
    struct etm4_reader reader;
    struct speculation speculation;
    struct walker walker;
    uint32_t sync_losses;       /* that the state above takes into account */
    struct site_solver *solver; /* while a chunk is decoded again; else NULL */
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
    etm4_reader_init(&native->reader, &decoder->unit, &decoder->writer);
    forget_trace(native);
}

/* Returns whether the reader is still in sync. */
static bool plan(struct native *native, const struct etm4_packet *packet)
{
    walker_settle(&native->walker);
    if (native->reader.state != ETM4_IN_SYNC)
        return false;
    site_solver_plan(native->solver, &native->walker, &native->speculation, packet);
    return true;
}

static void follow(struct native *native, const struct etm4_packet *packet)
{
    struct walker *walker = &native->walker;
    if (!walker_needs_plan(walker)) {
        walker_follow(walker, packet);
    } else if (packet->type != ETM4_ATOMS) {
        plan(native, packet);
        walker_follow(walker, packet);
    } else {
        for (struct etm4_packet rest = *packet; rest.atoms > 1 && plan(native, &rest);
             rest.atoms >>= 1)
            walker_follow_planned_atom(walker, rest.atoms & 1);
    }
}

static bool may_use_fast_path(const struct native *native)
{
    return native->reader.state == ETM4_IN_SYNC && !walker_needs_plan(&native->walker);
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
        if (certain.type == ETM4_ATOMS && may_use_fast_path(native))
            fast_path_take_atoms(&native->walker, certain.atoms);
        else
            follow(native, &certain);
    }
    walker_settle(&native->walker);
}

static void read_chunk(struct native *native, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct etm4_reader *reader = &native->reader;
    bool speculates = reader->config.max_speculation > 0;
    native->walker.runs = run_cache_get();
    native->walker.heeds_sites = native->solver != NULL;
    native->walker.plan = (struct site_plan){0};
    etm4_reader_start(reader, bytes, size);
    struct etm4_packet packet;
    while (etm4_reader_next(reader, &packet)) {
        if (native->sync_losses != reader->sync_losses)
            forget_trace(native);
        if (speculates) {
            follow_speculative(native, &packet);
            continue;
        }
        follow(native, &packet);
        if (may_use_fast_path(native))
            fast_path_decode(&native->walker);
        walker_settle(&native->walker);
    }
    etm4_reader_finish(reader, goes_on);
}

static void copy_state(struct native *to, const struct native *from)
{
    *to = *from;
    if (from->speculation.ring)
        speculation_copy(&to->speculation, &from->speculation);
}

/* `start` is a copy of the decoder from before the chunk, when its flow had only so many gaps. */
static void rewind_to(struct native *native, const struct native *start, guint gaps, size_t size)
{
    struct flow_writer *writer = &native->base.writer;
    struct flow *abandoned = flow_writer_finish(writer);
    speculation_clear(&native->speculation);
    copy_state(native, start);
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
    struct native *native = (struct native *)decoder;
    struct native start;
    copy_state(&start, native);
    guint gaps = decoder->writer.flow->slices->len;
    read_chunk(native, bytes, size, goes_on);
    if (flow_writer_doubts_kernel(&decoder->writer)) {
        start.solver = site_solver_new();
        for (int readings = 1;
             readings == 1 || (readings == 2 && site_solver_learnt_late(start.solver));
             readings++) {
            rewind_to(native, &start, gaps, size);
            site_solver_start(start.solver, size);
            read_chunk(native, bytes, size, goes_on);
        }
        g_clear_pointer(&native->solver, site_solver_free);
    }
    speculation_clear(&start.speculation);
}

const struct decoder_type native_decoder = {
    .name = "native",
    .create = create,
    .destroy = destroy,
    .reset = reset,
    .decode = decode,
};
