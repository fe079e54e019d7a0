/*
 * Splits a file or a pipe into records, and unpacks the compressed ones. It also keeps the bytes
 * that are needed later: a file's stay where they are, and a pipe's go to a scratch file. Not
 * thread-safe.
 */
#pragma once

#include "client/input/common/input_options.h"
#include "client/input/common/pipe_reader.h"

/* Types from 64 up are perf's own, and have no trailer. */
enum {
    RECORD_AUX_OUTPUT_HW_ID = 21,
    RECORD_HEADER_ATTR = 64,
    RECORD_HEADER_TRACING_DATA = 66,
    RECORD_HEADER_BUILD_ID = 67,
    RECORD_FINISHED_ROUND = 68,
    RECORD_ID_INDEX = 69,
    RECORD_AUXTRACE_INFO = 70,
    RECORD_AUXTRACE = 71,
    RECORD_TIME_CONV = 79,
    RECORD_HEADER_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_FINISHED_INIT = 82,
    RECORD_COMPRESSED2 = 83,
    RECORD_FIRST_OF_SIMPLEPERF = 32768,
};

struct perf_record {
    uint32_t type;
    uint16_t misc;
    struct cursor body; /* valid until the next record or payload is read */
    uint64_t offset;    /* in the input; for a compressed record, that of its container */
};

struct perf_records;

/* These borrow their arguments. A file's records are those of a section, chosen by seeking. */
struct perf_records *perf_records_of_file(struct file *file, const struct input_options *options);
struct perf_records *perf_records_of_pipe(struct pipe_reader *reader,
                                          const struct input_options *options);
void perf_records_seek(struct perf_records *records, uint64_t offset, uint64_t size);
void perf_records_free(struct perf_records *records);

const char *perf_records_name(const struct perf_records *records);

/* Returns false at the end of the records, with a warning if they are cut short or damaged. */
bool perf_records_next(struct perf_records *records, struct perf_record *record);

/*
 * These keep the trace that follows an AUXTRACE record, and the body of the current record. What is
 * kept lasts as long as `records` does, or until it is discarded.
 */
bool perf_records_keep_payload(struct perf_records *records, uint64_t size,
                               struct auxtrace_bytes *kept, GError **error);
bool perf_records_keep_body(struct perf_records *records, struct auxtrace_bytes *kept,
                            GError **error);

/*
 * For a pipe: the offset of its next record. Records that wait to be unpacked may come before that
 * one.
 */
uint64_t perf_records_next_offset(const struct perf_records *records);

/* For a pipe: how much has ever been kept, and a way to free what was kept before an offset. */
uint64_t perf_records_kept_bytes(const struct perf_records *records);
void perf_records_discard_before(struct perf_records *records, uint64_t offset);
