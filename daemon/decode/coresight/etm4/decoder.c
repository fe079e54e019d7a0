#include "daemon/decode/coresight/etm4/decoder.h"

#include "daemon/decode/coresight/etm4/fast_path.h"
#include "daemon/decode/coresight/etm4/site_solver.h"
#include "daemon/decode/coresight/etm4/speculation.h"

struct etm4_decoder {
    struct etm_unit unit;
    struct flow_writer *writer;
    struct etm4_reader reader;
    struct speculation speculation;
    struct etm4_interpreter interpreter;
    uint32_t sync_losses;       /* the reader's count when the two above were last reset */
    struct site_solver *solver; /* while a chunk is decoded again; else NULL */
};

bool etm4_decoder_takes(const struct etm_unit *unit)
{
    return etm_unit_is_v4(unit) && etm4_is_instruction_trace(unit);
}

static void *create(const struct unit *unit, struct flow_writer *writer)
{
    struct etm4_decoder *decoder = g_new0(struct etm4_decoder, 1);
    decoder->unit = etm_unit_of(unit);
    decoder->writer = writer;
    return decoder;
}

static void destroy(void *state)
{
    struct etm4_decoder *decoder = state;
    speculation_clear(&decoder->speculation);
    g_free(decoder);
}

static void forget_trace(struct etm4_decoder *decoder)
{
    speculation_clear(&decoder->speculation);
    etm4_interpreter_reset(&decoder->interpreter, &decoder->unit, &decoder->reader);
    decoder->sync_losses = decoder->reader.sync_losses;
}

static void reset(void *state)
{
    struct etm4_decoder *decoder = state;
    etm4_reader_init(&decoder->reader, &decoder->unit, decoder->writer);
    forget_trace(decoder);
}

/* Has the solver make a plan, if one is due. Returns whether the reader is still in sync. */
static bool plan(struct etm4_decoder *decoder, const struct etm4_packet *packet)
{
    follower_settle(&decoder->interpreter.follower);
    if (decoder->reader.state != ETM4_IN_SYNC)
        return false;
    site_solver_plan(decoder->solver, &decoder->interpreter, &decoder->speculation, packet);
    return true;
}

static void follow(struct etm4_decoder *decoder, const struct etm4_packet *packet)
{
    struct etm4_interpreter *etm4 = &decoder->interpreter;
    if (!etm4_interpreter_needs_plan(etm4)) {
        etm4_interpreter_take_packet(etm4, packet);
    } else if (packet->type != ETM4_ATOMS) {
        plan(decoder, packet);
        etm4_interpreter_take_packet(etm4, packet);
    } else {
        for (struct etm4_packet rest = *packet; rest.atoms > 1 && plan(decoder, &rest);
             rest.atoms >>= 1)
            etm4_interpreter_take_planned_atom(etm4, rest.atoms & 1);
    }
}

static bool may_use_fast_path(const struct etm4_decoder *decoder)
{
    return decoder->reader.state == ETM4_IN_SYNC && decoder->interpreter.follower.has_thread &&
           !etm4_interpreter_needs_plan(&decoder->interpreter);
}

static void follow_speculative(struct etm4_decoder *decoder, const struct etm4_packet *packet)
{
    const struct etm4_config *config = &decoder->reader.config;
    if (!speculation_add(&decoder->speculation, config, packet)) {
        etm4_reader_lose_sync(&decoder->reader, GAP_DAMAGED);
        return;
    }
    struct etm4_packet certain;
    while (speculation_release(&decoder->speculation, config, &certain)) {
        if (certain.type == ETM4_ATOMS && may_use_fast_path(decoder))
            etm4_fast_path_take_atoms(&decoder->interpreter, certain.atoms);
        else
            follow(decoder, &certain);
    }
    follower_settle(&decoder->interpreter.follower);
}

static void read_chunk(struct etm4_decoder *decoder, const uint8_t *bytes, size_t size,
                       bool goes_on)
{
    struct etm4_reader *reader = &decoder->reader;
    bool speculates = reader->config.max_speculation > 0;
    etm4_reader_start(reader, bytes, size);
    etm4_interpreter_start_chunk(&decoder->interpreter, decoder->solver != NULL);
    struct etm4_packet packet;
    while (etm4_reader_next(reader, &packet)) {
        if (decoder->sync_losses != reader->sync_losses)
            forget_trace(decoder);
        if (speculates) {
            follow_speculative(decoder, &packet);
            continue;
        }
        follow(decoder, &packet);
        if (may_use_fast_path(decoder))
            etm4_fast_path_decode(&decoder->interpreter);
        follower_settle(&decoder->interpreter.follower);
    }
    etm4_reader_finish(reader, goes_on);
}

static void copy_state(struct etm4_decoder *to, const struct etm4_decoder *from)
{
    *to = *from;
    if (from->speculation.ring)
        speculation_copy(&to->speculation, &from->speculation);
}

/*
 * A chunk is read up to three times. The first reading takes the kernel's image as it is, at full
 * speed. If the result is in doubt, a second tries the forms of the patch sites. A third is made if
 * the second learnt something that would have changed its earlier choices.
 */
static void decode(void *state, const uint8_t *bytes, size_t size, bool goes_on)
{
    struct etm4_decoder *decoder = state;
    struct etm4_decoder start;
    copy_state(&start, decoder);
    g_autofree struct flow_checkpoint *checkpoint = flow_writer_checkpoint(decoder->writer);
    read_chunk(decoder, bytes, size, goes_on);
    if (flow_writer_doubts_kernel(decoder->writer)) {
        start.solver = site_solver_new();
        for (int readings = 1;
             readings == 1 || (readings == 2 && site_solver_learnt_late(start.solver));
             readings++) {
            flow_writer_rewind(decoder->writer, checkpoint);
            speculation_clear(&decoder->speculation);
            copy_state(decoder, &start);
            site_solver_start(start.solver, size);
            read_chunk(decoder, bytes, size, goes_on);
        }
        g_clear_pointer(&decoder->solver, site_solver_free);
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
