#include "daemon/decode/decoder.h"

#include "daemon/decode/engine/flow_writer.h"

struct decoder {
    const struct decoder_type *type;
    struct unit unit;
    struct flow_writer *writer;
    void *state;
    struct decoder *fallback; /* NULL until one is needed */
    bool uses_fallback;       /* its flow is taken, until a chunk starts afresh */
};

struct decoder *decoder_new(const struct decoder_type *type, const struct unit *unit)
{
    struct decoder *decoder = g_new(struct decoder, 1);
    *decoder = (struct decoder){.type = type, .unit = *unit, .writer = flow_writer_new()};
    decoder->state = type->create(unit, decoder->writer);
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    if (!decoder)
        return;
    decoder_free(decoder->fallback);
    decoder->type->destroy(decoder->state);
    flow_writer_free(decoder->writer);
    g_free(decoder);
}

static void start_afresh(struct decoder *decoder, const struct decoder_input *input)
{
    flow_writer_reset(decoder->writer);
    flow_writer_start(decoder->writer, &input->origin, input->size);
    decoder->type->reset(decoder->state);
}

static struct flow *decode(struct decoder *decoder, const struct decoder_input *input)
{
    decoder->type->decode(decoder->state, input->bytes, input->size, input->goes_on);
    flow_writer_cursor(decoder->writer)->byte = (uint32_t)input->size;
    flow_writer_end_at(decoder->writer, input->ending_timestamp);
    return flow_writer_finish(decoder->writer);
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

static struct flow *decode_without_fallback(struct decoder *decoder,
                                            const struct decoder_input *input)
{
    struct flow_writer *writer = decoder->writer;
    if (input->resumes)
        flow_writer_start(writer, &input->origin, input->size);
    else
        start_afresh(decoder, input);
    struct flow *flow = decode(decoder, input);
    if (!flow_writer_findings(writer).has_met_ambiguous || !disagrees_with_code(flow))
        return flow;

    /*
     * An address had several mappings during the buffer, and the trace does not fit the newest.
     * Nothing says when that one took over, so decode again as if such addresses had no code.
     */
    flow_free(flow);
    start_afresh(decoder, input);
    flow_writer_skip_ambiguous(writer);
    if (input->resumes) /* what the decoder knew at the start is gone */
        flow_writer_add_gap(writer, GAP_TRUNCATED, 0);
    return decode(decoder, input);
}

struct flow *decoder_run(struct decoder *decoder, const struct decoder_input *input)
{
    struct flow *flow = decode_without_fallback(decoder, input);
    const struct decoder_type *type =
        decoder->type->choose_fallback ? decoder->type->choose_fallback(&decoder->unit) : NULL;
    if (!type)
        return flow;
    /* The fallback must also decode any chunk that the next continues, to have the state for it. */
    decoder->uses_fallback &= input->resumes;
    if (!flow_writer_findings(decoder->writer).has_met_kernel && !input->goes_on &&
        !decoder->uses_fallback)
        return flow;
    struct decoder_input its_input = *input;
    its_input.resumes &= decoder->fallback != NULL;
    if (!decoder->fallback)
        decoder->fallback = decoder_new(type, &decoder->unit);
    struct flow *its_flow = decode_without_fallback(decoder->fallback, &its_input);
    decoder->uses_fallback |=
        flow_writer_findings(decoder->fallback->writer).has_met_patched_kernel;
    flow_free(decoder->uses_fallback ? flow : its_flow);
    return decoder->uses_fallback ? its_flow : flow;
}
