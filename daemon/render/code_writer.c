#include "daemon/render/code_writer.h"

void code_writer_clear(struct code_writer *writer)
{
    code_details_clear(&writer->details);
}

/* What comes before each of a place's four values. */
struct place_keys {
    const char *ip;
    const char *sym;
    const char *symoff;
    const char *dso;
};

#define PLACE_KEYS(ip, sym, symoff, dso)                                                           \
    ((struct place_keys){SAMPLE_MEMBER(ip), "," SAMPLE_MEMBER(sym), "," SAMPLE_MEMBER(symoff),     \
                         "," SAMPLE_MEMBER(dso)})

/* It is inlined, so that the keys' lengths are constants. */
static inline __attribute__((always_inline)) void
write_place_as(struct code_writer *writer, const struct place *place, struct place_keys keys)
{
    struct json_writer *json = writer->json;
    const struct name *symbol = place->symbol ? naming_symbol(writer->naming, place->symbol) : NULL;
    const struct name *dso = place->dso ? &place->dso->path : NULL;
    char *at = json_writer_reserve(json, json_name_room(symbol) + json_name_room(dso));
    at = json_put_address(json_put_bytes(at, keys.ip, strlen(keys.ip)), place->ip);
    at = json_put_name(json_put_bytes(at, keys.sym, strlen(keys.sym)), json, symbol);
    at = json_put_bytes(at, keys.symoff, strlen(keys.symoff));
    at = symbol ? json_put_number(at, place_symoff(place)) : JSON_PUT(at, "null");
    at = json_put_name(json_put_bytes(at, keys.dso, strlen(keys.dso)), json, dso);
    json_writer_advance(json, at);
}

static void write_place(struct code_writer *writer, const struct place *place)
{
    write_place_as(writer, place,
                   PLACE_KEYS(SAMPLE_KEY_IP, SAMPLE_KEY_SYM, SAMPLE_KEY_SYMOFF, SAMPLE_KEY_DSO));
}

void code_writer_target(struct code_writer *writer, const struct place *place)
{
    write_place_as(writer, place,
                   PLACE_KEYS(SAMPLE_KEY_ADDR, SAMPLE_KEY_ADDR_SYM, SAMPLE_KEY_ADDR_SYMOFF,
                              SAMPLE_KEY_ADDR_DSO));
}

void code_writer_place(struct code_writer *writer, const struct place *place)
{
    if (!writer->cache) {
        write_place(writer, place);
        return;
    }
    struct json_writer *json = writer->json;
    const uint64_t key[] = {place->ip, (uintptr_t)place->dso, (uintptr_t)place->symbol,
                            place->offset};
    struct padded_text text = text_cache_find(writer->cache, TEXT_KEY(key));
    if (G_LIKELY(text.bytes)) {
        json_writer_advance(json, padded_text_put(json_writer_reserve(json, text.size), text));
        return;
    }
    size_t start = json->size;
    write_place(writer, place);
    text_cache_add(writer->cache, TEXT_KEY(key), json->data + start, json->data + json->size);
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
        at = json_writer_reserve(json, 0);
        json_writer_advance(json, i == 0 ? JSON_PUT(at, "{") : JSON_PUT(at, ",{"));
        code_writer_place(writer, place);
        if (G_UNLIKELY(wants_details))
            code_writer_details(writer, place, false);
        json_writer_advance(json, JSON_PUT(json_writer_reserve(json, 0), "}"));
    }
    at = JSON_PUT(json_writer_reserve(json, 0), "]," SAMPLE_MEMBER(SAMPLE_KEY_ROOTED));
    json_writer_advance(json, json_put_bool(at, chain->rooted));
}
