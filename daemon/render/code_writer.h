/*
 * Writes places in code: the members that name one, its details (source lines, bytes and text), and
 * callchains. Samples and stacks both have their frames written here.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"
#include "daemon/replay/sink/record.h"
#include "proto/sample_format.h"

/* Set `json` and `naming`, which it borrows, and zero the rest. */
struct code_writer {
    struct json_writer *json;
    const struct naming *naming;
    struct code_details details; /* kept, to spare an allocation for each place */
};

void code_writer_clear(struct code_writer *writer);

/* A place's names. Look them up first, to know the room that they need. Either may be NULL. */
struct place_names {
    const struct name *symbol;
    const struct name *dso;
};

static inline struct place_names code_writer_names(const struct code_writer *writer,
                                                   const struct place *place)
{
    return (struct place_names){place->symbol ? naming_symbol(writer->naming, place->symbol) : NULL,
                                place->dso ? &place->dso->path : NULL};
}

static inline size_t code_writer_room(struct place_names names)
{
    return json_name_room(names.symbol) + json_name_room(names.dso);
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

/* Writes a place's members at a cursor. It is inlined, so that the keys' lengths are constants. */
static inline __attribute__((always_inline)) char *
code_writer_put_place_as(const struct code_writer *writer, char *at, const struct place *place,
                         struct place_names names, struct place_keys keys)
{
    at = json_put_address(json_put_bytes(at, keys.ip, strlen(keys.ip)), place->ip);
    at = json_put_name(json_put_bytes(at, keys.sym, strlen(keys.sym)), writer->json, names.symbol);
    at = json_put_bytes(at, keys.symoff, strlen(keys.symoff));
    at = names.symbol ? json_put_number(at, place_symoff(place)) : JSON_PUT(at, "null");
    return json_put_name(json_put_bytes(at, keys.dso, strlen(keys.dso)), writer->json, names.dso);
}

/* The same, with the usual keys. */
static inline __attribute__((always_inline)) char *
code_writer_put_place(const struct code_writer *writer, char *at, const struct place *place,
                      struct place_names names)
{
    return code_writer_put_place_as(
        writer, at, place, names,
        PLACE_KEYS(SAMPLE_KEY_IP, SAMPLE_KEY_SYM, SAMPLE_KEY_SYMOFF, SAMPLE_KEY_DSO));
}

/* Adds, to the open object, the details of the place that the naming asks for. */
void code_writer_details(struct code_writer *writer, const struct place *place, bool is_sampled);

/* Writes the members of an inlined frame. */
typedef void code_writer_inlined(const struct source_frame *frame, void *user_data);

/*
 * Adds `srcline` and `inlined` from the details, as far as the naming asks. `write_inlined` fills
 * each inlined frame's object; if it is NULL, code_writer_source_frame() does.
 */
void code_writer_lines(struct code_writer *writer, code_writer_inlined *write_inlined,
                       void *user_data);
void code_writer_source_frame(struct json_writer *json, const struct source_frame *frame);

/*
 * Adds `callchain` and `rooted` to the open object. Once the text is longer than `max_size`, frames
 * are left out.
 */
void code_writer_callchain(struct code_writer *writer, const struct callchain *chain,
                           size_t max_size);
