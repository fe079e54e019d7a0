/*
 * Writes records as batches of samples, in the text of proto/sample_format.h. A batch is either a
 * reply to Subscribe, or plain lines in the caller's memory.
 */
#pragma once

#include "daemon/render/code_writer.h"

/*
 * A writer holds pointers to its own members, so it must not be moved. It knows dsos, symbols and
 * threads by their addresses, so those that it has been given must outlive it.
 */
struct sample_writer {
    struct json_writer json; /* the batch so far */

    /* The rest is private. */
    struct code_writer code;
    struct text_cache cache;
    const struct name *capture;
    int64_t track;
    bool writes_lines;
    /*
     * The members that say whose sample it is seldom change, and nor do the first digits of its
     * time. Their text is kept, and padded. It suits the times that begin with those digits.
     */
    struct record_origin origin;
    struct json_writer origin_text;
    size_t size_before_time;
    uint64_t earliest_time;
};

/*
 * Borrows the naming and the capture's name. `track` is the thread's number in the capture, which
 * becomes each sample's "track"; with NO_ID, samples have none.
 */
void sample_writer_init(struct sample_writer *writer, const struct naming *naming,
                        const struct name *capture, int64_t track);
void sample_writer_clear(struct sample_writer *writer);

/*
 * Each of these begins a batch. Lines that outgrow the memory are moved out of it, and `json.data`
 * then points elsewhere.
 */
void sample_writer_begin_reply(struct sample_writer *writer);
void sample_writer_begin_lines(struct sample_writer *writer, char *memory, size_t size);

void sample_writer_add(struct sample_writer *writer, const struct record *record);

/*
 * Ends a batch of either kind, which must have a sample. Returns it as a reply, for the caller to
 * free. `size` counts its NUL.
 */
char *sample_writer_take_reply(struct sample_writer *writer, size_t *size);

/* Ends a batch of lines that are still in the caller's memory, and returns their size. */
size_t sample_writer_end_lines(struct sample_writer *writer);
