/*
 * Standard output or a file, buffered so that gigabytes of short writes are fast.
 *
 * Writing reports no errors. After a write fails, the rest is thrown away and `failure` says why,
 * so a caller checks only to stop early, and at the last flush. One thread at a time may use an
 * output.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define OUTPUT_BUFFER_BYTES (256 << 10)

struct output {
    int fd;
    int failure; /* an errno, or 0 */
    bool is_terminal;
    bool has_had_bulk;
    /*
     * Optional. It is called whenever the reader takes some output, even in the middle of a write.
     */
    void (*on_progress)(void *user_data);
    void *user_data;
    size_t used;
    char buffer[OUTPUT_BUFFER_BYTES];
};

/* Borrows the descriptor. The caller frees the result with g_free(), after a last flush. */
struct output *output_new(int fd);

/* False if this or any earlier write failed. */
bool output_flush(struct output *output);

/* Writes many bytes at once, without copying them to the buffer. */
void output_bulk(struct output *output, const char *bytes, size_t length);

static inline void output_bytes(struct output *output, const char *bytes, size_t length)
{
    if (G_UNLIKELY(length > OUTPUT_BUFFER_BYTES - output->used)) {
        output_bulk(output, bytes, length);
        return;
    }
    memcpy(output->buffer + output->used, bytes, length);
    output->used += length;
}

static inline void output_text(struct output *output, const char *text)
{
    output_bytes(output, text, strlen(text));
}

void output_decimal(struct output *output, int64_t value);

/* Writes the spaces that fill `length` columns up to `width`, which is at most 32. */
void output_padding(struct output *output, size_t length, size_t width);

void output_printf(struct output *output, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* For a name from the traced system, which may hold any bytes. It escapes control characters. */
void output_name(struct output *output, const char *name);

/*
 * JSON allows DEL and the C1 control characters in strings, but a terminal may act on them.
 * output_json_text() escapes them if the output is a terminal, and output_json_line() always does.
 */
void output_json_text(struct output *output, const char *json, size_t length);
void output_json_line(struct output *output, const json_t *value);
