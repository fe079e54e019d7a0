#include "daemon/decode/decoder.h"

#include "daemon/decode/etm4/packet.h"

const struct decoder_type *decoder_choose(const struct unit *unit, bool opencsd_only)
{
    bool is_etm4 = unit_speaks_etm4(unit) && etm4_is_instruction_trace(unit);
    return is_etm4 && !opencsd_only ? &etm4_decoder_type : &opencsd_decoder_type;
}

struct decoder *decoder_new(const struct decoder_type *type, const struct unit *unit)
{
    struct decoder *decoder = type->create(unit);
    decoder->type = type;
    decoder->unit = *unit;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    decoder_free(decoder->fallback);
    decoder->type->destroy(decoder);
}

static void start_afresh(struct decoder *decoder, const struct decoder_input *input)
{
    flow_writer_reset(&decoder->writer);
    flow_writer_start(&decoder->writer, &input->origin, input->size);
    decoder->type->reset(decoder);
}

static struct flow *decode(struct decoder *decoder, const struct decoder_input *input)
{
    decoder->type->decode(decoder, input->bytes, input->size, input->goes_on);
    decoder->writer.byte = (uint32_t)input->size;
    return flow_writer_finish(&decoder->writer);
}

static bool disagrees_with_code(const struct flow *flow)
{
    for (guint i = 0; i < flow->slices->len; i++) {
        const struct flow_slice *slice = &g_array_index(flow->slices, struct flow_slice, i);
        if (slice->is_gap &&
            (slice->gap.reason == GAP_WRONG_IMAGE || slice->gap.reason == GAP_DAMAGED))
            return true;
    }
    return false;
}

static struct flow *run_alone(struct decoder *decoder, const struct decoder_input *input)
{
    struct flow_writer *writer = &decoder->writer;
    if (input->resumes)
        flow_writer_start(writer, &input->origin, input->size);
    else
        start_afresh(decoder, input);
    struct flow *flow = decode(decoder, input);
    if (!writer->has_met_ambiguous || !disagrees_with_code(flow))
        return flow;

    /* The newest code was only a guess, and nothing says when it began to be the right one. */
    flow_free(flow);
    start_afresh(decoder, input);
    writer->skips_ambiguous = true;
    if (input->resumes) /* what the decoder knew at the start is gone */
        flow_writer_add_gap(writer, GAP_TRUNCATED, 0);
    return decode(decoder, input);
}

struct flow *decoder_run(struct decoder *decoder, const struct decoder_input *input)
{
    struct flow *flow = run_alone(decoder, input);
    if (decoder->type == decoder_choose(&decoder->unit, false) ||
        decoder->unit.profile != PROFILE_A)
        return flow;
    /* The deputy must see every chunk that the next will follow on from. */
    decoder->fallback_leads &= input->resumes;
    if (!decoder->writer.kernel.has_met_kernel && !input->goes_on && !decoder->fallback_leads)
        return flow;
    struct decoder_input its_input = *input;
    its_input.resumes &= decoder->fallback != NULL;
    if (!decoder->fallback)
        decoder->fallback = decoder_new(&etm4_decoder_type, &decoder->unit);
    struct flow *fallback_flow = run_alone(decoder->fallback, &its_input);
    decoder->fallback_leads |= decoder->fallback->writer.departs_from_image;
    flow_free(decoder->fallback_leads ? flow : fallback_flow);
    return decoder->fallback_leads ? fallback_flow : flow;
}

const uint8_t *decoder_find_cut(const struct unit *unit, const uint8_t *at, const uint8_t *end)
{
    if (!unit_speaks_etm4(unit))
        return NULL;
    struct etm4_config config = etm4_config_of(unit);
    for (; (at = etm4_find_sync(at, end)); at += ETM4_SYNC_SIZE) {
        if (etm4_is_clean_sync(&config, at, MIN(end, at + DECODER_CUT_LOOKAHEAD)))
            return at;
    }
    return NULL;
}
