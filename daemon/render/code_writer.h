/*
 * Writes places in code: the members that name one, its details (source lines, bytes and text), and
 * callchains. Samples and stacks both have their frames written here.
 */
#pragma once

#include "daemon/names/naming.h"
#include "daemon/render/json_writer.h"
#include "daemon/render/text_cache.h"
#include "daemon/replay/sink/record.h"
#include "proto/sample_format.h"

/* Set `json` and `naming`, which it borrows, and zero the rest. */
struct code_writer {
    struct json_writer *json;
    const struct naming *naming;
    struct text_cache *cache;    /* optional, and borrowed too */
    struct code_details details; /* kept, to spare an allocation for each place */
};

void code_writer_clear(struct code_writer *writer);

/*
 * These add the four members that name a place, with no comma before them. The second has the keys
 * of a branch's target.
 */
void code_writer_place(struct code_writer *writer, const struct place *place);
void code_writer_target(struct code_writer *writer, const struct place *place);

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
