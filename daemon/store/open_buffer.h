/*
 * The AUX buffer whose parts are arriving. It works out which streams the buffer is for, and has
 * the splitter cut its bytes into chunks. One worker at a time may use it.
 */
#pragma once

#include "daemon/store/input.h"
#include "daemon/store/splitter.h"

struct open_buffer;

/* `first` is its first part, and `streams` holds the store's struct stream_input. */
struct open_buffer *open_buffer_new(const struct aux_buffer *first, const GArray *streams,
                                    const struct input_state *input, GError **error);
void open_buffer_free(struct open_buffer *buffer);

/* The fields of its first part. The pointers among them are not valid. */
const struct aux_buffer *open_buffer_fields(const struct open_buffer *buffer);

/* The stream of the CPU that it came from, or NULL if it does not name one. */
const struct stream *open_buffer_cpu_stream(const struct open_buffer *buffer);

bool open_buffer_has_part(const struct open_buffer *buffer, const struct aux_buffer *part);

/* Splits a part's bytes. Each chunk's origin gets its CPU and thread, and nothing else. */
bool open_buffer_add(struct open_buffer *buffer, const struct aux_buffer *part, struct split *split,
                     GError **error);

/* Splits off all that is left. `is_cut_short` says that the buffer's end will not come. */
void open_buffer_finish(struct open_buffer *buffer, bool is_cut_short, struct split *split);

/* Sets the fields that say what of the stream is still being received. */
void open_buffer_describe(const struct open_buffer *buffer, struct stream_input *stream);
