#include "daemon/render/code_writer.h"

void code_writer_clear(struct code_writer *writer)
{
    code_details_clear(&writer->details);
}

void code_writer_source_frame(struct json_writer *json, const struct source_frame *frame)
{
    json_writer_text(json, SAMPLE_KEY_SYM, frame->function);
    json_writer_text(json, SAMPLE_KEY_SRCLINE, frame->line);
}

void code_writer_lines(struct code_writer *writer, code_writer_inlined *write_inlined,
                       void *user_data)
{
    struct json_writer *json = writer->json;
    const struct code_details *details = &writer->details;
    if (writer->naming->srcline)
        json_writer_text(json, SAMPLE_KEY_SRCLINE, details->line);
    if (!writer->naming->inlined)
        return;
    if (!details->has_lines) {
        json_writer_null(json, SAMPLE_KEY_INLINED);
        return;
    }
    json_writer_begin_array(json, SAMPLE_KEY_INLINED);
    for (size_t i = 0; i < details->inlined_count; i++) {
        json_writer_begin_object(json, NULL);
        if (write_inlined)
            write_inlined(&details->inlined[i], user_data);
        else
            code_writer_source_frame(json, &details->inlined[i]);
        json_writer_end_object(json);
    }
    json_writer_end_array(json);
}

static void write_instruction_bytes(struct json_writer *json, const struct code_details *details)
{
    char digits[2 * sizeof details->bytes + 1] = "";
    for (size_t i = 0; i < details->size; i++) {
        digits[2 * i] = "0123456789abcdef"[details->bytes[i] >> 4];
        digits[2 * i + 1] = "0123456789abcdef"[details->bytes[i] & 15];
    }
    json_writer_text(json, SAMPLE_KEY_INSN, details->size > 0 ? digits : NULL);
}

void code_writer_details(struct code_writer *writer, const struct place *place, bool is_sampled)
{
    struct code_point point = place_code_point(place, is_sampled);
    code_details_find(&writer->details, writer->naming, &point);
    code_writer_lines(writer, NULL, NULL);
    if (is_sampled && writer->naming->insn)
        write_instruction_bytes(writer->json, &writer->details);
    if (is_sampled && writer->naming->disasm)
        json_writer_text(writer->json, SAMPLE_KEY_DISASM, writer->details.disassembly);
}

void code_writer_callchain(struct code_writer *writer, const struct callchain *chain,
                           size_t max_size)
{
    struct json_writer *json = writer->json;
    bool wants_details = naming_wants_details(writer->naming);
    char *at = json_writer_reserve(json, 0);
    json_writer_advance(json, JSON_PUT(at, "," SAMPLE_MEMBER(SAMPLE_KEY_CALLCHAIN) "["));
    for (uint32_t i = 0; i < chain->count && json->size <= max_size; i++) {
        const struct place *place = &chain->places[i];
        struct place_names names = code_writer_names(writer, place);
        at = json_writer_reserve(json, code_writer_room(names));
        at = i == 0 ? JSON_PUT(at, "{") : JSON_PUT(at, ",{");
        at = code_writer_put_place(writer, at, place, names);
        if (G_UNLIKELY(wants_details)) {
            json_writer_advance(json, at);
            code_writer_details(writer, place, false);
            at = json_writer_reserve(json, 0);
        }
        json_writer_advance(json, JSON_PUT(at, "}"));
    }
    at = JSON_PUT(json_writer_reserve(json, 0), "]," SAMPLE_MEMBER(SAMPLE_KEY_ROOTED));
    json_writer_advance(json, json_put_bool(at, chain->rooted));
}
