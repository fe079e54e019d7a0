/*
 * The file that `auxtrace save` writes. It is a series of records, each with a JSON object and some
 * data: the head, the parts that the daemon gave, and an end. proto/saved-format.md describes it.
 * Not thread-safe.
 */
#pragma once

#include "client/base/output.h"
#include "client/input/common/file.h"
#include "proto/wire.h"

#define SAVED_FILE_MAGIC "AUXSAVED"

/* Write the head, each part, and then the end. Both kinds of object are borrowed. */
void saved_file_write_head(struct output *output, const json_t *head);
void saved_file_write_part(struct output *output, const json_t *part, struct cursor data);
void saved_file_write_end(struct output *output);

struct saved_reader {
    struct file *file; /* borrowed */
    uint32_t version;
    json_t *head;

    /* The part that was read last. It is NULL at the end. */
    json_t *part;
    struct cursor data;

    uint64_t offset; /* of the next record */
    void *unpacked;  /* private */
};

/* Reads the head, and checks that the file is complete. Clear the reader even if this fails. */
bool saved_reader_open(struct saved_reader *reader, struct file *file, GError **error);
bool saved_reader_next(struct saved_reader *reader, GError **error);
void saved_reader_clear(struct saved_reader *reader);
